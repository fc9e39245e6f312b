"""Factories for the networks inside the algorithms."""

from d3rl.models.encoders import (
    CameraEncoderFactory,
    DefaultEncoderFactory,
    EncoderFactory,
    MLPEncoderFactory,
    PixelEncoderFactory,
    SimBaEncoderFactory,
    VectorEncoderFactory,
    register_encoder_factory,
)
from d3rl.models.pretrained import PretrainedEncoderFactory
from d3rl.models.q_functions import (
    IQNQFunctionFactory,
    MeanQFunctionFactory,
    QFunctionFactory,
    QRQFunctionFactory,
    register_q_func_factory,
)

__all__ = [
    "CameraEncoderFactory",
    "DefaultEncoderFactory",
    "EncoderFactory",
    "IQNQFunctionFactory",
    "MLPEncoderFactory",
    "MeanQFunctionFactory",
    "PixelEncoderFactory",
    "PretrainedEncoderFactory",
    "QFunctionFactory",
    "QRQFunctionFactory",
    "SimBaEncoderFactory",
    "VectorEncoderFactory",
    "register_encoder_factory",
    "register_q_func_factory",
]
