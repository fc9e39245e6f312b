"""What d3rlpy has and d3rl knowingly lacks. docs/migrating.md tells users the same.

Besides these, no config has ``schema``, which d3rlpy's get from dataclasses-json.
"""

MODULES = [
    "_version",
    "dataclass_utils",
    "healthcheck",
    "itertools",
    "models.builders",
    "models.torch.imitators",
    "models.torch.parameters",
    "models.torch.q_functions",
    "models.torch.q_functions.base",
    "models.torch.q_functions.ensemble_q_function",
    "models.torch.q_functions.iqn_q_function",
    "models.torch.q_functions.mean_q_function",
    "models.torch.q_functions.qr_q_function",
    "models.torch.q_functions.utility",
    "models.utility",
    "serializable_config",
]

# The names that each of the other modules lacks. A package also lacks those of its modules.
NAMES = {
    "algos.transformer.inputs": "TorchTransformerInput.from_numpy",
    "base": """
        make_learnable_field LearnableConfigWithShape save_config dump_learnable
    """,
    "cli": "print_stats get_plt INSTALL_OPTIONS install",
    "constants": "IMPL_NOT_INITIALIZED_ERROR ALGO_NOT_GIVEN_ERROR",
    "dataset.episode_generator": "EpisodeGeneratorProtocol",
    "dataset.io": "DATASET_VERSION",
    "dataset.utils": """
        retrieve_observation create_zero_observation slice_observations stack_recent_observations
        stack_observations get_shape_from_observation get_shape_from_observation_sequence
        get_dtype_from_observation get_dtype_from_observation_sequence check_dtype
        check_non_1d_array cast_recursively detect_action_space detect_action_space_from_env
        detect_action_size_from_env is_tuple_shape cast_tuple_shape cast_flat_shape get_axis_size
        get_batch_dim
    """,
    "dataset.writers": "ExperienceWriter",
    "datasets": """
        DATA_DIRECTORY DROPBOX_URL CARTPOLE_URL CARTPOLE_RANDOM_URL PENDULUM_URL PENDULUM_RANDOM_URL
        ATARI_GAMES
    """,
    "logging.file_adapter": "default_json_encoder",
    "logging.logger": """
        set_log_context SaveProtocol ModuleProtocol ImplProtocol AlgProtocol D3RLPyLogger
    """,
    "models.torch.distributions": """
        Distribution GaussianDistribution SquashedGaussianDistribution
    """,
    "models.torch.encoders": """
        PixelEncoderWithAction VectorEncoderWithAction SimBaBlock SimBaEncoder
        SimBaEncoderWithAction compute_output_size
    """,
    "models.torch.policies": """
        ActionOutput build_gaussian_distribution build_squashed_gaussian_distribution Policy
        DeterministicResidualPolicy NormalPolicy
    """,
    "models.torch.transformers": """
        create_attention_mask CausalSelfAttention PositionEncoding SimplePositionEncoding
        GlobalPositionEncoding GPT2 ContinuousDecisionTransformer DiscreteDecisionTransformer
        GatoTransformer
    """,
    "models.torch.v_functions": "compute_v_function_error",
    "preprocessing.base": "add_leading_dims add_leading_dims_numpy",
    "preprocessing.observation_scalers": "observation_scaler_list_field",
    "torch_utility": """
        sync_optimizer_state map_location convert_to_torch convert_to_torch_recursively
        convert_to_numpy_recursively copy_recursively get_device get_batch_size
        flatten_left_recursively expand_and_repeat_recursively wrap_model_by_ddp unwrap_ddp_model
        Checkpointer.modules eval_api train_api View Swish CudaGraphFunc CudaGraphWrapper
    """,
    "types": "OptimizerWrapperProto",
}
