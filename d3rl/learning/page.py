"""Writes the result of ``learn`` as one HTML page."""

from typing import Any

import numpy as np

from d3rl.ope.report import page
from d3rl.ope.report.digits import Digits
from d3rl.ope.report.page.axis import Axis
from d3rl.types import PathLike


def write(path: PathLike, result: Any, about_the_order: str) -> None:
    """Write the page of a ``Result`` to ``path``."""
    page.render(
        path,
        "learned.html",
        "d3rl.learning",
        result=result,
        about_the_order=about_the_order,
        Digits=Digits,
        axis_of=lambda values: Axis(np.array(values)),
    )
