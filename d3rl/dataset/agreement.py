"""Checks that a model, a dataset and an env have the same observation keys and shapes."""

from typing import Any

import optree

from d3rl.core import trees
from d3rl.types import Shape


def check_agreement(advice: str, **sides: Shape | None) -> None:
    """Raise a ``ValueError`` that lists the differences between observation shapes, if any.

    Call it as ``check_agreement(advice, model=a, env=b)``. The message uses the keywords as names,
    and ends with ``advice``. A shape of ``None`` is not known yet, and is skipped.
    """
    known = {side: _by_name(shape) for side, shape in sides.items() if shape is not None}
    lines = []
    for name in sorted({name for shapes in known.values() for name in shapes}):
        found = {side: shapes.get(name, "missing") for side, shapes in known.items()}
        if len(set(found.values())) > 1:
            lines.append(f"{name} is " + " but ".join(f"{found[s]} in the {s}" for s in found))
    if lines:
        who = " and the ".join(known)
        raise ValueError(f"The {who} disagree: {'; '.join(lines)}. {advice}")


def _by_name(shape: Shape) -> dict[str, Any]:
    """Return the shape of each array, under a name such as ``observation['arm']``."""
    shapes, structure = trees.flatten_shape(shape)
    numbered = optree.tree_unflatten(structure, range(len(shapes)))
    return {name: shapes[i] for name, i in trees.named_leaves(numbered, "observation")}
