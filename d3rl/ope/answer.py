"""Chooses the one estimate to believe. The choice never depends on which one looks best."""

import math
from collections.abc import Mapping
from dataclasses import replace

from d3rl.ope.intervals import Draws, Intervals
from d3rl.ope.results import FROM_MODEL, Estimate

_CONTRADICTED = (
    "The fitted models contradict wdr, which is right even if they are wrong. The logging policy "
    "may have known more than the observations hold."
)
_PREFERENCE = ("wdr", "dice", "sim", "dr", "wpdis", "pdis", "wis", "is", "fqe")
_WITHOUT_SUPPORT = ("sim", "dice", "fqe")  # these at least have a value that means something
_PRICE_OF_NO_MODEL = 1.25  # in widths of the model's interval
_LEVEL_OF_A_CONTRADICTION = 0.99


def chosen(estimates: Mapping[str, Estimate]) -> str:
    """Return the answer's key: ``wdr``, which trusts no model, unless a model is far sharper."""
    keys = [key for key in _PREFERENCE if key in estimates]
    widths = {key: e.high - e.low for key in keys if (e := estimates[key]).reliable}
    model = min(sorted(widths.keys() & {"dice", "sim"}), key=widths.__getitem__, default=None)
    if model and widths.get("wdr", math.inf) > _PRICE_OF_NO_MODEL * widths[model]:
        return model
    return next(key for key in (*widths, *_WITHOUT_SUPPORT, *keys) if key in estimates)


def with_contradictions(
    reasons: Mapping[str, list[str]], draws: Mapping[str, Draws], intervals: Intervals
) -> dict[str, list[str]]:
    """Return each estimate's ``reasons``, with one more for a model far from a reliable ``wdr``."""
    strict, found = replace(intervals, confidence=_LEVEL_OF_A_CONTRADICTION), dict(reasons)
    if reasons.get("wdr") == []:
        for key in reasons.keys() & FROM_MODEL:
            gap = strict.around(draws[key] - draws["wdr"])
            found[key] = reasons[key] + [_CONTRADICTED] * (gap.low > 0 or gap.high < 0)
    return found
