"""Defaults for the fields of a user's config. d3rl serialises a field by its annotation."""

from dataclasses import field
from functools import partial

from d3rl.models import DefaultEncoderFactory, MeanQFunctionFactory
from d3rl.optimizers import AdamFactory

make_encoder_field = partial(field, default_factory=DefaultEncoderFactory)
make_q_func_field = partial(field, default_factory=MeanQFunctionFactory)
make_optimizer_field = partial(field, default_factory=AdamFactory)
make_lr_scheduler_field = partial(field, default=None)
make_observation_scaler_field = partial(field, default=None)
make_action_scaler_field = partial(field, default=None)
make_reward_scaler_field = partial(field, default=None)
