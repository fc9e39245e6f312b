"""What both libraries do in the comparison. ``lib`` is either d3rl or d3rlpy.

Where docs/migrating.md lists a fault of d3rlpy's, a case steers round it and says how. The
right behaviour there is checked against formulas, in tests/algos/reference.py.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

N_UPDATES, BATCH_SIZE, EPISODE_LENGTH, CONTEXT = 6, 12, 10, 3


class Case(NamedTuple):
    """A setting that is a tuple (module, class, ...arguments) stands for an instance."""

    algorithm: str
    settings: dict = {}  # noqa: RUF012
    noise: str = "each"  # or "by column", the same uniform draws in all rows, or "none"
    images: bool = False
    padding: bool = True
    terminals: bool = True


QR = ("models", "QRQFunctionFactory", False, 3)
IQN = ("models", "IQNQFunctionFactory", False, 3, 3, 4)
SHARED = ("models", "MeanQFunctionFactory", True)
GPT_ADAM_W = ("optimizers", "GPTAdamWFactory", 0.5, None, (0.9, 0.95), 1e-3, 0.1)
COSINE = ("optimizers", "CosineAnnealingLRFactory", 10)
WARMUP = ("optimizers", "WarmupSchedulerFactory", 5)
PIXELS = {
    "observation_scaler": ("preprocessing", "PixelObservationScaler"),
    "encoder_factory": ("models", "PixelEncoderFactory", [[2, 3, 2]], 4),
}
SIMPLE, GLOBAL = ("PositionEncodingType", "SIMPLE"), ("PositionEncodingType", "GLOBAL")

PLAIN = (
    "BC DiscreteBC DQN DoubleDQN NFQ DiscreteCQL DiscreteBCQ DiscreteSAC DDPG TD3 TD3PlusBC ReBRAC "
    "PRDC SAC CQL CalQL IQL CRR BCQ PLAS PLASWithPerturbation DecisionTransformer FQE DiscreteFQE"
)
# One for each algorithm. These are kept in tests/files.
MAIN = {name: Case(name) for name in PLAIN.split()} | {
    # Without noise, the plain and the squashed Gaussian agree. record.py removes the entropy term.
    "AWAC": Case("AWAC", noise="none"),
    # record.py keeps the multiplier's loss from reaching the policy.
    "BEAR": Case("BEAR"),
    "DiscreteDecisionTransformer": Case(
        "DiscreteDecisionTransformer", {"optim_factory": GPT_ADAM_W}, padding=False
    ),
    # Without a discount, the misplaced next action has no weight.
    "TACR": Case("TACR", {"gamma": 0.0}, padding=False, terminals=False),
}


def varied(name, **settings):
    return MAIN[name]._replace(settings=MAIN[name].settings | settings)


WITH_HEADS = [
    name for name in MAIN if name not in ("BC", "DiscreteBC", "IQL") and "Dec" not in name
]
CASES = {
    **MAIN,
    **{f"{name}-qr": varied(name, q_func_factory=QR) for name in WITH_HEADS},
    **{f"{name}-iqn": varied(name, q_func_factory=IQN) for name in WITH_HEADS},
    # These put other rows into one call of a critic, so each row would meet other levels.
    **{
        f"{name}-iqn": varied(name, q_func_factory=IQN)._replace(noise="by column")
        for name in ("CQL", "CalQL", "TACR")
    },
    "BC-stochastic": varied("BC", policy_type="stochastic"),
    "BC-sgd": varied("BC", optim_factory=("optimizers", "SGDFactory", 0.1, COSINE, 0.9)),
    "DQN-rmsprop": varied("DQN", optim_factory=("optimizers", "RMSpropFactory", None, WARMUP)),
    "DQN-pixels": varied("DQN", **PIXELS)._replace(images=True),
    "DQN-shared": varied("DQN", q_func_factory=SHARED),
    "DiscreteBCQ-apart": varied("DiscreteBCQ", share_encoder=False),
    "DiscreteBCQ-shared": varied("DiscreteBCQ", q_func_factory=SHARED, action_flexibility=0.9),
    "DiscreteSAC-no-entropy": varied(
        "DiscreteSAC", initial_temperature=0.0, temp_learning_rate=0.0
    ),
    "TD3-simba": varied("TD3", encoder_factory=("models", "SimBaEncoderFactory", 4, 8, 1)),
    "SAC-fixed-temperature": varied("SAC", temp_learning_rate=0.0),
    "CQL-soft": varied("CQL", soft_q_backup=True),
    "CQL-max": varied("CQL", max_q_backup=True),
    "CQL-pixels": varied("CQL", **PIXELS)._replace(images=True),
    "IQL-gpt": varied("IQL", optim_factory=GPT_ADAM_W),
    "CRR-other": varied(
        "CRR", advantage_type="max", weight_type="binary", target_update_type="soft"
    ),
    "BCQ-late": varied("BCQ", rl_start_step=3),
    "BCQ-pixels": varied("BCQ", **PIXELS)._replace(images=True),
    "BEAR-gaussian": varied("BEAR", mmd_kernel="gaussian", mmd_sigma=0.5),
    "BEAR-fixed": varied("BEAR", alpha_learning_rate=0.0),
    "DecisionTransformer-global": varied("DecisionTransformer", position_encoding_type=GLOBAL),
    "DecisionTransformer-pixels": varied("DecisionTransformer", **PIXELS)._replace(images=True),
    "DiscreteDecisionTransformer-simple": varied(
        "DiscreteDecisionTransformer", position_encoding_type=SIMPLE, activation_type="swish"
    ),
}


def is_discrete(case):
    return case.algorithm.startswith(("Discrete", "DQN", "Double", "NFQ"))


def is_transformer(case):
    return case.algorithm.endswith(("Transformer", "TACR"))


def make_dataset(lib, case):
    rng, step = np.random.RandomState(0), np.arange(6 * EPISODE_LENGTH)
    observations = (
        rng.randint(256, size=(len(step), 1, 7, 7)).astype(np.uint8)
        if case.images
        else rng.normal(3, 2, (len(step), 3)).astype(np.float32)
    )
    actions = (
        rng.permutation(step % 3)
        if is_discrete(case)
        else rng.uniform(-1, 3, (len(step), 2)).astype(np.float32)
    )
    rewards = rng.normal(0.5, 1, (len(step), 1)).astype(np.float32)
    last = step % EPISODE_LENGTH == EPISODE_LENGTH - 1
    terminals = last & (step // EPISODE_LENGTH % 2 == 0) & case.terminals
    return lib.dataset.MDPDataset(observations, actions, rewards, terminals, last & ~terminals)


def make_config(lib, case):
    """Tiny networks, and settings far enough from their defaults for each to matter."""
    name = case.algorithm
    kind = lib.ope.FQEConfig if name.endswith("FQE") else getattr(lib.algos, f"{name}Config")
    settings = {
        "observation_scaler": ("preprocessing", "StandardObservationScaler"),
        "action_scaler": None if is_discrete(case) else ("preprocessing", "MinMaxActionScaler"),
        "reward_scaler": ("preprocessing", "ConstantShiftRewardScaler", -0.2, 0.5),
        "encoder_factory": ("models", "VectorEncoderFactory", [4], "tanh"),
        # A large eps keeps Adam from blowing rounding in near-zero gradients up to whole steps.
        "optim_factory": ("optimizers", "AdamFactory", None, None, (0.9, 0.999), 1e-3),
        "learning_rate": 0.02,
        **{"batch_size": BATCH_SIZE, "gamma": 0.9, "tau": 0.3, "target_update_interval": 4},
        **{"n_critics": 2, "n_action_samples": 3, "warmup_steps": 2, "initial_temperature": 0.5},
        **{"actor_beta": 0.3, "critic_beta": 0.4, "initial_alpha": 1.5},
        **{"context_size": CONTEXT, "max_timestep": EPISODE_LENGTH, "num_heads": 2},
        **{"num_layers": 2, "attn_dropout": 0.0, "resid_dropout": 0.0, "embed_dropout": 0.0},
        **{"warmup_tokens": 80, "final_tokens": 190},
    } | case.settings
    chosen = {}
    for field in dataclasses.fields(kind):
        family = [
            k for k in ("encoder_factory", "optim_factory", "learning_rate") if k in field.name
        ]
        for key in (*family, field.name):
            if key in settings:
                chosen[field.name] = _instance(lib, settings[key])
    return kind(**chosen)


def _instance(lib, value):
    if not (isinstance(value, tuple) and isinstance(value[0], str)):
        return value
    found = getattr(getattr(lib, value[0]), value[1])
    return found(*(_instance(lib, part) for part in value[2:])) if callable(found) else found


class SameNoise(TorchDispatchMode):
    """Each draw starts from one seed, so the order and the number of draws do not matter."""

    def __init__(self, seed, noise):
        super().__init__()
        self.seed, self.noise = seed, noise

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if torch.Tag.nondeterministic_seeded in func.tags:
            torch.manual_seed(self.seed)
        result = func(*args, **(kwargs or {}))
        name = func.__name__.partition(".")[0]
        if self.noise == "none" and name in ("randn", "randn_like", "normal_"):
            result.zero_()
        if self.noise == "by column" and name in ("rand", "uniform_"):
            result.copy_(result.flatten(0, -2)[0].clone())
        return result


def batch(lib, case, dataset, number):
    rows = [dataset.buffer[i] for i in range(dataset.transition_count)]
    rows = [(episode, index) for episode, index in rows if case.padding or index >= CONTEXT - 1]
    chosen = [rows[i] for i in np.random.RandomState(number).randint(len(rows), size=BATCH_SIZE)]
    if is_transformer(case):
        windows = [dataset.trajectory_slicer(*row, CONTEXT) for row in chosen]
        return lib.dataset.TrajectoryMiniBatch.from_partial_trajectories(windows)
    transitions = [dataset.transition_picker(*row) for row in chosen]
    return lib.dataset.TransitionMiniBatch.from_transitions(transitions)


def predictions(lib, case, algo, dataset):
    episode = dataset.episodes[0]
    with SameNoise(0, case.noise):
        if not is_transformer(case):
            found = {"predict": algo.predict(episode.observations)}
            if "BC" not in (case.algorithm, case.algorithm.removeprefix("Discrete")):
                actions = episode.actions.ravel() if is_discrete(case) else episode.actions
                found["predict_value"] = algo.predict_value(episode.observations, actions)
            return found
        outputs, greedy = [], np.argmax if is_discrete(case) else np.asarray
        actor = algo.as_stateful_wrapper(3.0, lambda y: outputs.append(y) or greedy(y))
        steps = list(zip(episode.observations, episode.rewards[:, 0], strict=True))
        for observation, reward in steps + steps[:3]:  # past max_timestep
            actor.predict(observation, float(reward))
        return {"predict": np.array(outputs)}


def run(lib, case, algo, dataset):
    """Every number that is compared, by name."""
    found = {f"start/{k}": v for k, v in predictions(lib, case, algo, dataset).items()}
    for number in range(N_UPDATES):
        rows = batch(lib, case, dataset, number)
        with SameNoise(number, case.noise):
            found |= {f"update {number}/{k}": v for k, v in algo.update(rows).items()}
    for name, network in algo.impl.modules.get_torch_modules().items():
        found |= {f"{name}/{k}": v.detach().numpy() for k, v in network.named_parameters()}
    return found | {f"end/{k}": v for k, v in predictions(lib, case, algo, dataset).items()}
