"""PushT from human demonstrations, by the protocol of Diffusion Policy (Chi et al., 2023).

It trains FlowBC on the keypoints of 90 demonstrations, for each seed that has no result yet, and
prints its score beside the published ones. The same command goes on after an interruption.
"""

from functools import partial
from pathlib import Path

import common
import gymnasium
import numpy as np

import d3rl
from d3rl.envs.config import SCENE, STATE
from d3rl.envs.simulators import import_simulator

# From keypoints: the mean of the last ten checkpoints, over three seeds.
PUBLISHED = {
    "LSTM-GMM": 0.61,
    "BET": 0.70,
    "Diffusion Policy, transformer": 0.79,
    "IBC": 0.84,
    "Diffusion Policy, U-Net": 0.91,
}
FIRST_TEST_START, N_DEMONSTRATIONS, TIME_LIMIT = 100_000, 90, 300
HISTORY, CHUNK, EXECUTED = 2, 16, 8
N_EPOCHS, N_SCORED = 100, 10


class PapersPushT(gymnasium.Wrapper):
    """``reset(seed=n)`` gives the paper's start n. It shows the block's keypoints and the agent.

    ``pose_to_keypoints`` gives the paper's nine keypoints. Without it they are the eight corners.
    """

    def __init__(self, pose_to_keypoints=None):
        simulator = import_simulator("gym_pusht.envs").PushTEnv("environment_state_agent_pos")
        super().__init__(gymnasium.wrappers.TimeLimit(simulator, TIME_LIMIT))
        self._pose_to_keypoints, size = pose_to_keypoints, 18 if pose_to_keypoints is None else 20
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,))

    def reset(self, *, seed=None, options=None):
        rng = np.random.RandomState(seed)
        agent, block = rng.randint(50, 450, 2), rng.randint(100, 400, 2)
        start = [*agent, *block, 2 * np.pi * rng.randn() - np.pi]
        seen, info = self.env.reset(options={"reset_to_state": start})
        return self._observation(seen, info), info

    def step(self, action):
        seen, *outcome, info = self.env.step(action)  # its reward is min(coverage / 0.95, 1)
        return self._observation(seen, info), *outcome, info

    def _observation(self, seen, info):
        keypoints = seen["environment_state"]
        if self._pose_to_keypoints is not None:
            keypoints = linear_terms(info["block_pose"]) @ self._pose_to_keypoints
        return np.concatenate([keypoints, seen["agent_pos"]], dtype=np.float32)


def linear_terms(poses):
    """The terms of the block's x, y and angle in which its keypoints are linear."""
    x, y, angle = np.moveaxis(poses, -1, 0)
    return np.stack([x, y, np.cos(angle), np.sin(angle), np.ones_like(x)], -1)


def demonstrations(source):
    """Each episode's observations and actions, and the env that shows such observations."""
    if (path := Path(source)).suffix not in (".npz", ".zarr"):
        episodes = d3rl.datasets.load(
            source, observations=[SCENE, STATE], ending="terminal"
        ).episodes
        seen = (np.hstack([e.observations[SCENE], e.observations[STATE]]) for e in episodes)
        return [*zip(seen, (e.actions for e in episodes), strict=True)], PapersPushT()
    if path.suffix == ".npz":
        arrays = np.load(path)
    else:
        import zarr

        group = zarr.open_group(path, mode="r")
        arrays = dict(group["data"].arrays()) | dict(group["meta"].arrays())
    states, terms = arrays["state"][:], linear_terms(arrays["state"][:][:, 2:])
    # The env can only compute the keypoints, so training takes the same fit, which is 2 pixels off.
    fit = np.linalg.lstsq(terms, arrays["keypoint"][:].reshape(len(terms), -1), rcond=None)[0]
    columns = np.hstack([terms @ fit, states[:, :2]]), arrays["action"][:]
    split = (np.split(column, arrays["episode_ends"][:][:-1]) for column in columns)
    return [*zip(*split, strict=True)], PapersPushT(fit)


def configure(n_steps):
    schedule = d3rl.optimizers.CosineAnnealingLRFactory(n_steps)
    return d3rl.algos.FlowBCConfig(
        learning_rate=2e-3,
        optim_factory=d3rl.optimizers.AdamFactory(lr_scheduler_factory=schedule),
        encoder_factory=d3rl.models.VectorEncoderFactory([]),  # the keypoints as they are
        hidden_units=[256] * 3,
        chunk_size=CHUNK,
        history_size=HISTORY,
        fresh_noise=1.0,
    )


def score(policy, env, options):
    """The mean over the starts of each episode's highest reward."""
    evaluator = d3rl.metrics.EnvironmentEvaluator(env, options.n_trials, seed=options.first_start)
    played = evaluator.run(policy.as_stateful_wrapper(replan_every=EXECUTED))
    return float(np.mean([rewards.max() for rewards in played.rewards]))


def result_of(seed, options, folder):
    """Train from the latest checkpoint in ``folder``, and score the last ten checkpoints."""
    logged, env = demonstrations(options.data)
    chosen = (logged[i] for i in np.random.default_rng(seed).permutation(len(logged)))
    episodes = [d3rl.dataset.Episode(x, a, np.zeros((len(a), 1)), True) for x, a in chosen]
    dataset = d3rl.dataset.create_infinite_replay_buffer(episodes[:N_DEMONSTRATIONS])

    algo, epoch = configure(options.n_steps).create(options.device), -(-options.n_steps // N_EPOCHS)
    algo.fit(dataset, options.n_steps, epoch, seed=seed, resume=folder, keep_last=N_SCORED)
    models = [d3rl.load_learnable(path, options.device) for path in folder.glob("model_*.d3")]
    d3rl.seed(seed)
    scores = [score(model, env, options) for model in sorted(models, key=lambda m: m.grad_step)]
    return {"score": np.mean(scores), "checkpoints": scores}


def main():
    parser = common.Parser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "data", help="the authors' .zarr, its arrays as .npz, or lerobot/pusht_keypoints"
    )
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--n-steps", type=common.count, default=12_000)
    parser.add_argument("--n-trials", type=common.count, default=50)
    parser.add_argument("--first-start", type=int, default=FIRST_TEST_START, help="others to tune")
    parser.add_argument("--out", type=Path, default=Path("pusht_results"), help="for the scores")
    options = parser.parse_args()

    starts = f"{options.n_trials}-starts-from-{options.first_start}"
    label = f"{Path(options.data).stem}-{options.n_steps}-updates-{starts}"
    with parser.reporting_mistakes():
        results = common.Results(options.out, "pusht_human", label)
        for seed in options.seeds:
            results.complete("flow_bc", seed, partial(result_of, seed, options))
    rows = [(f"{name}, published", f"{value:.2f}", "") for name, value in PUBLISHED.items()]
    if runs := results.of("flow_bc"):
        rows.append(("FlowBC", *common.summary([run["score"] for run in runs], digits=2)))
    results.show(["Method", "Mean of the last ten checkpoints", "Each seed"], rows)


if __name__ == "__main__":
    main()
