"""The kinds of policy that can be evaluated, and how each one is asked for its actions."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from d3rl.algos import QLearningAlgoBase, TransformerAlgoBase
from d3rl.algos.fitted_q.remembering import Remembering
from d3rl.base import LearnableBase, load_learnable
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.devices import DeviceArg
from d3rl.dataset.action_parts import check_same_parts
from d3rl.dataset.masks import takes, with_mask
from d3rl.dataset.schema import index_actions
from d3rl.dataset.table_schema import check_same
from d3rl.ope.logs import Logs, in_chunks
from d3rl.ope.options import Options
from d3rl.ope.rule import Rule
from d3rl.types import NDArray, PathLike

Model = LearnableBase[Any, Any]
Policy = Model | Rule | Callable[[Any], Any]
PolicyLike = Policy | PathLike


def opened(policy: PolicyLike, device: DeviceArg) -> Policy:
    """Return ``policy`` as a built algorithm or a function, loading it first if it is a path."""
    found = load_learnable(policy, device) if isinstance(policy, (str, os.PathLike)) else policy
    if isinstance(found, LearnableBase):
        found.built_learner  # noqa: B018 (raises if there are no networks)
    elif not (callable(found) or isinstance(found, Rule)):
        raise ValueError(
            f"{type(found).__name__} is unsupported. A policy is an algorithm such as IQL or DQN, "
            "the path of one, a Rule or a function."
        )
    return found


def name_of(policy: PolicyLike) -> str:
    """Return the name of ``policy`` in a report: its path, or its function's or class's name."""
    if isinstance(policy, (str, os.PathLike)):
        return os.fspath(policy)
    return getattr(policy, "__name__", type(policy).__name__)


def logs_for(dataset: Any, policies: Callable[[], Iterator[Policy]], options: Options) -> Logs:
    """Return the ``Logs`` on which to evaluate ``policies``, which may be opened one at a time."""
    model = next((policy for policy in policies() if isinstance(policy, LearnableBase)), None)
    return Logs(dataset, model, policies(), options.outcome, is_endless=options.per is not None)


def check_spaces(policy: Policy, logs: Logs) -> None:
    """Raise ``ValueError`` unless the policy's spaces and masks match those of the logs."""
    if not isinstance(policy, LearnableBase):
        return
    check_same(policy.data_schema.table, logs.table, "The policy")
    check_same_parts(policy=policy.data_schema.action_parts, dataset=logs.action_parts)
    kind = ActionSpace.DISCRETE if logs.discrete else ActionSpace.CONTINUOUS
    space = kind if policy.get_action_type() == ActionSpace.BOTH else policy.get_action_type()
    theirs = _spaces(policy.observation_shape, space, policy.action_size)
    ours = _spaces(logs.observation_shape, kind, logs.action_size)
    if theirs != ours:
        raise ValueError(
            f"The policy takes {theirs}, but the dataset has {ours}. Use logs of the same task, "
            "with the same picker. If they only lack some actions, give the dataset action_size."
        )
    if policy.data_schema.has_masks and logs.masks is None:
        raise ValueError("The policy was trained with action masks. Give the dataset its masks.")


def _spaces(shape: Any, space: ActionSpace, size: int | None) -> str:
    kind = space.name.lower()
    return f"observations of shape {trees.as_shape(shape)} and {kind} actions of size {size}"


def has_memory(policy: Policy) -> bool:
    """Return whether the policy's action may depend on the episode's earlier rows."""
    if isinstance(policy, LearnableBase):
        return policy.wrapper_for_rows(is_live=False) is not None
    return isinstance(policy, Rule) and policy.has_memory


def outputs(
    policy: Policy, logs: Logs, options: Options, sample: bool
) -> Iterator[tuple[NDArray, Any]]:
    """Yield batches of rows that cover the logs, each with the policy's actions or probabilities.

    A policy with memory remembers what was logged, and not what it would have done itself.
    """
    if isinstance(policy, Remembering):
        rows = np.arange(len(logs))
        shown = logs.observations(rows), logs.actions, logs.steps.lengths, logs.masks
        actions = policy.predict_episodes(*shown)
        yield rows, index_actions(policy, actions) if logs.discrete else actions
    elif isinstance(policy, LearnableBase) and has_memory(policy):
        yield from _replayed(policy, logs, options)
    elif isinstance(policy, Rule) and policy.has_memory:
        yield from policy.replay(logs, options.progress(logs.steps.rows_by_step, "Acting"))
    else:
        for rows in options.progress(list(in_chunks(np.arange(len(logs)))), "Acting"):
            yield rows, _output(policy, logs, rows, sample)


def _output(policy: Any, logs: Logs, rows: NDArray, sample: bool) -> Any:
    if isinstance(policy, Rule):
        return policy.act(logs, rows)
    x = logs.observations(rows)
    if not isinstance(policy, LearnableBase):
        masks = logs.allowed(rows) if logs.discrete and takes(policy) else None
        try:
            return with_mask(policy, masks)(x)
        except (AttributeError, IndexError) as error:
            if logs.table is None:
                raise
            raise ValueError(
                f"The policy failed on an array of encoded observations: {error}. If it reads the "
                "table's columns by name, pass it as d3rl.ope.Rule(function)."
            ) from error
    algo: Any = policy
    if not logs.discrete:
        return algo.sample_action(x) if sample else algo.predict(x)
    masks = trees.take(logs.masks, rows)
    if sample and isinstance(algo, QLearningAlgoBase):
        return with_mask(algo.action_probabilities, masks)(x)
    return index_actions(algo, with_mask(algo.predict, masks)(x))


def _replayed(model: Model, logs: Logs, options: Options) -> Iterator[tuple[NDArray, Any]]:
    """Yield each episode's rows, with the actions of the model's stateful wrapper."""
    steps, aim = logs.steps, {}
    if isinstance(model, TransformerAlgoBase):
        returns = options.target_return, model.data_schema.best_return, steps.sums(logs.paid).max()
        aim["target_return"] = next(value for value in returns if value is not None)
    new_wrapper: Any = model.wrapper_for_rows(is_live=False, **aim)
    arrived = np.where(steps.t > 0, np.roll(logs.paid, 1), 0)
    for rows in options.progress(np.split(np.arange(len(logs)), steps.first[1:]), "Acting"):
        wrapper, x, chosen = new_wrapper(), logs.observations(rows), []
        for i, row in enumerate(rows):
            predict = with_mask(wrapper.predict, trees.take(logs.masks, row))
            chosen.append(predict(trees.take(x, i), arrived[row]))
            wrapper.note_action(logs.actions[row])
        yield rows, index_actions(model, np.array(chosen)) if logs.discrete else np.array(chosen)
