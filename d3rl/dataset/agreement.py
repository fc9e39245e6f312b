"""Whether a model, a dataset and an env mean the same observations, key by key."""

from typing import Any

import optree

from d3rl.core import trees
from d3rl.types import Shape


def check_agreement(advice: str, **sides: Shape | None) -> None:
    """Refuse observation shapes that differ, as in ``check_agreement(..., model=a, env=b)``.

    A side that is ``None`` is not known yet, and agrees with anything.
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
    shapes, structure = trees.flatten_shape(shape)
    numbered = optree.tree_unflatten(structure, range(len(shapes)))
    return {name: shapes[i] for name, i in trees.named_leaves(numbered, "observation")}
