"""PushT from end to end: record demonstrations as a LeRobot dataset with video, train FlowBC on
them from state, from pixels and from a pretrained encoder's features, and run it in the simulator.
What is in --out is not done again.
"""

import argparse
from pathlib import Path

import gymnasium
import numpy as np
from pusht_demonstrator import Demonstrator

import d3rl

FIRST_TEST_SEED = 100_000  # the demonstrations start from the seeds 0, 1, ...
FPS = 10


def record(path, n_episodes):
    """The demonstrator needs the T's corners. A second env, in step with the first, films."""
    envs = [d3rl.envs.PushtEnv(from_pixels=pixels) for pixels in (False, True)]
    demonstrator, episodes = Demonstrator(), []
    for seed in range(n_episodes):
        outcomes, steps = [env.reset(seed=seed) for env in envs], []
        terminated = truncated = False
        while not (terminated or truncated):
            seen = outcomes[0][0] | outcomes[1][0]
            action = demonstrator(seen)
            outcomes = [env.step(action) for env in envs]
            _, reward, terminated, truncated, info = outcomes[0]
            steps.append((seen, action, [reward], info["is_success"]))
        seen, actions, rewards, successes = zip(*steps, strict=True)
        episodes.append(
            d3rl.dataset.Episode(
                {key: np.stack([each[key] for each in seen]) for key in seen[0]},
                np.float32(actions),
                np.float32(rewards),
                terminated,
                extras={"next.success": np.array(successes)},
            )
        )
    dataset = d3rl.dataset.create_infinite_replay_buffer(episodes)
    d3rl.datasets.save(
        dataset, path, "lerobot", video=True, fps=FPS, task="Push the T onto its goal."
    )


def train(buffer, n_steps, folder, args, **settings):
    """A run that was stopped goes on from its last checkpoint."""
    schedule = d3rl.optimizers.CosineAnnealingLRFactory(n_steps)
    algo = d3rl.algos.FlowBCConfig(
        learning_rate=2e-3,
        optim_factory=d3rl.optimizers.AdamFactory(lr_scheduler_factory=schedule),
        hidden_units=[256] * 3,
        chunk_size=8,
        **settings,
    ).create(args.device)
    folder.mkdir(exist_ok=True)
    algo.fit(buffer, n_steps, n_steps_per_epoch=1000, seed=args.seed, resume=folder, keep_last=1)
    return algo


class PayCoverage(gymnasium.Wrapper):
    """The reward is the share of the goal that the T covers."""

    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, info["coverage"], terminated, truncated, info


class OneByOne:
    """A function of one observation, as a policy."""

    def __init__(self, act):
        self.act = act

    def predict(self, batch):
        rows = zip(*batch.values(), strict=True)
        return np.stack([self.act(dict(zip(batch, row, strict=True))) for row in rows])


def score(name, policy, env, args, video=None):
    d3rl.seed(args.seed)
    evaluator = d3rl.metrics.EnvironmentEvaluator(
        PayCoverage(env), args.trials, seed=FIRST_TEST_SEED, video=video
    )
    evaluation = evaluator.run(policy)
    best = np.array([coverage.max() for coverage in evaluation.rewards])
    error = best.std(ddof=1) / np.sqrt(len(best))
    print(
        f"| {name} | {best.mean():.2f} ± {error:.2f} | {evaluation.success_rate:.0%} |", flush=True
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("d3rlpy_logs/pusht"))
    parser.add_argument("--episodes", type=int, default=300, help="demonstrations")
    parser.add_argument("--state-steps", type=int, default=12_000, help="0 leaves that policy out")
    parser.add_argument("--pixel-steps", type=int, default=15_000, help="0 leaves that policy out")
    parser.add_argument("--pretrained-steps", type=int, default=30_000, help="0 leaves it out too")
    parser.add_argument("--encoder", default="facebook/dinov2-small", help="a hub id or a folder")
    parser.add_argument("--trials", type=int, default=50, help="episodes for each score, 2 or more")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args(arguments)
    dataset = args.out / "demonstrations"
    args.out.mkdir(parents=True, exist_ok=True)
    if not dataset.exists():
        record(dataset, args.episodes)

    print("| Policy | Mean best coverage | Success |\n|---|---|---|")
    env = d3rl.envs.make_env({"name": "pusht", "from_pixels": False, "seed": args.seed})
    demonstrator = Demonstrator()
    for name, act in (
        ("random", lambda _: env.action_space.sample()),
        ("demonstrator", demonstrator),
    ):
        score(name, OneByOne(act), env, args)
    # Each of DINOv2's 7 x 7 patches keeps its own features, and the frames are hardly enlarged.
    frozen = d3rl.models.PretrainedEncoderFactory(
        args.encoder, image_size=98, grid=7, hidden_units=[256]
    )
    for name, n_steps, settings in (
        ("state", args.state_steps, {}),
        ("pixels", args.pixel_steps, {"batch_size": 32}),
        ("pretrained", args.pretrained_steps, {"batch_size": 128, "encoder_factory": frozen}),
    ):
        if n_steps:
            config = d3rl.envs.EnvConfig("pusht", from_pixels=name != "state", dataset=dataset)
            buffer = d3rl.datasets.make_offline_buffer(config)
            policy = train(buffer, n_steps, args.out / name, args, **settings)
            env = d3rl.envs.make_env(config, transform=buffer.transform)
            score(f"FlowBC from {name}", policy, env, args, video=args.out / f"{name}.mp4")


if __name__ == "__main__":
    main()
