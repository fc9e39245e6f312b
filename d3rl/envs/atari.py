"""The usual preprocessing of Atari games (Mnih et al., 2015; Machado et al., 2018)."""

from typing import Any

import gymnasium

from d3rl.core.extras import require
from d3rl.core.rules import COUNT, INDEX, check, optional
from d3rl.envs.legacy_gym import Env, ForwardingWrapper, as_gymnasium
from d3rl.envs.wrappers import ChannelFirst, FrameStack
from d3rl.types import GymEnv

_NOOP = 0


class AtariPreprocessing(ForwardingWrapper, gymnasium.wrappers.AtariPreprocessing):
    """gymnasium's ``AtariPreprocessing``, except that losing a life does not restart the game.

    It needs the ``atari`` extra.

    Args:
        env: An Atari game that skips no frames itself.
        noop_max: An episode starts with 1 to this many no-op frames, or with none if it is 0.
        frame_skip: The number of frames for which an action is repeated. The observation is the
            pixel-wise maximum of the last two.
        screen_size: S, the side length of the square image.
        terminal_on_life_loss: Whether each life is an episode. If so, ``reset`` continues the same
            game, unless the game has ended or a seed is given.
        grayscale_obs: Whether images are grey, (S, S), instead of (S, S, 3).
        grayscale_newaxis: Whether grey images have a channel axis, (S, S, 1).
        scale_obs: Whether images are float32 from 0 to 1 instead of uint8.
    """

    def __init__(
        self,
        env: GymEnv,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = False,
        grayscale_obs: bool = True,
        grayscale_newaxis: bool = False,
        scale_obs: bool = False,
    ) -> None:
        check(INDEX, noop_max=noop_max)
        check(COUNT, frame_skip=frame_skip, screen_size=screen_size)
        require("cv2", "atari")
        game = as_gymnasium(env)
        if not hasattr(game.unwrapped, "ale"):
            raise ValueError(f'{env} is not an Atari game, such as "ale_py:ALE/Pong-v5".')
        if frame_skip > 1 and getattr(game.unwrapped, "_frameskip", 1) != 1:
            raise ValueError(f"{env} skips frames itself. Make it with frameskip=1.")
        super().__init__(
            _KeepPlaying(game) if terminal_on_life_loss else game,
            noop_max,
            frame_skip,
            int(screen_size),
            terminal_on_life_loss,
            grayscale_obs,
            grayscale_newaxis,
            scale_obs,
        )


class Atari(ForwardingWrapper):
    """Preprocesses an Atari game for DQN, with each action repeated for four frames.

    Observations are uint8 (1, 84, 84), or (num_stack, 84, 84) with ``num_stack``. For training,
    each life is an episode and rewards are clipped to [-1, 1]. With ``is_eval``, an episode is a
    whole game and its return is the game's score.
    """

    def __init__(self, env: GymEnv, num_stack: int | None = None, is_eval: bool = False) -> None:
        check(optional(INDEX), num_stack=num_stack)
        game: Env = AtariPreprocessing(env, terminal_on_life_loss=not is_eval)
        if not is_eval:
            game = gymnasium.wrappers.ClipReward(game, -1.0, 1.0)
        super().__init__(FrameStack(game, num_stack) if num_stack else ChannelFirst(game))


class _KeepPlaying(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Turns a reset in the middle of a game into a no-op, so that the later lives are played."""

    _playing = False

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._playing = not (terminated or truncated)
        return observation, reward, terminated, truncated, info

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._playing and seed is None:
            observation, *_, info = self.step(_NOOP)
            if self._playing:
                return observation, info
        self._playing = False
        return self.env.reset(seed=seed, options=options)
