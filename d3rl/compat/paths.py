"""Where d3rl has the names that programs import from each of d3rlpy's modules."""

# A row has a package or module of d3rlpy's, the modules within it, and the sources of their names.
# A source is a module of d3rl's, which gives all that is in its ``__all__``, or ``module:name``.
_TABLE = [
    ("algos.qlearning", "awac base bc bcq bear cal_ql cql crr ddpg dqn explorers", "algos"),
    ("algos.qlearning", "iql nfq plas prdc random_policy rebrac sac td3 td3_plus_bc", "algos"),
    ("algos.transformer", "action_samplers base decision_transformer inputs tacr", "algos"),
    ("algos", "transformer transformer.inputs", "agent.transformer.inputs:TorchTransformerInput"),
    ("dataset", "buffers compat components episode_generator io mini_batch", "dataset"),
    ("dataset", "replay_buffer trajectory_slicers transition_pickers utils writers", "dataset"),
    ("datasets", "", "dataset"),
    ("envs", "utility wrappers", "envs"),
    ("interface", "", "compat.interface"),
    ("logging", "file_adapter logger noop_adapter tensorboard_adapter", "logging"),
    ("logging", "utils wandb_adapter", "logging"),
    ("metrics", "evaluators utility", "metrics compat.evaluators compat.interface"),
    ("models", "encoders", "compat.fields:make_encoder_field"),
    ("models", "q_functions", "compat.fields:make_q_func_field"),
    ("models.torch", "", "models.torch.encoders:PixelEncoder models.torch.encoders:VectorEncoder"),
    ("models.torch", "", "models.torch.policies:CategoricalPolicy"),
    ("models.torch", "", "models.torch.policies:DeterministicPolicy"),
    ("models.torch", "v_functions", "models.torch.critics:ValueFunction"),
    ("optimizers", "lr_schedulers", "optimizers compat.fields:make_lr_scheduler_field"),
    ("optimizers", "optimizers", "optimizers compat.fields:make_optimizer_field"),
    ("preprocessing", "action_scalers observation_scalers reward_scalers", "preprocessing"),
    ("preprocessing", "action_scalers", "compat.fields:make_action_scaler_field"),
    ("preprocessing", "observation_scalers", "compat.fields:make_observation_scaler_field"),
    ("preprocessing", "reward_scalers", "compat.fields:make_reward_scaler_field"),
    ("tokenizers", "tokenizers utils", "tokenizers"),
    ("torch_utility", "", "engine.modules:Checkpointer models.torch.layers:GEGLU"),
]

# These packages hold d3rlpy's ``*_impl`` modules, whose classes d3rl's learners replace.
IMPL_PACKAGES = ("d3rl.algos.qlearning.torch", "d3rl.algos.transformer.torch", "d3rl.ope.torch")

SOURCES: dict[str, list[str]] = {}  # by the full name of each module
for _package, _modules, _sources in _TABLE:
    for _path in [_package, *(f"{_package}.{module}" for module in _modules.split())]:
        SOURCES.setdefault(f"d3rl.{_path}", []).extend(f"d3rl.{s}" for s in _sources.split())
