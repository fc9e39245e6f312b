"""Chooses the one estimate to believe. The choice never depends on which one looks best."""

from collections.abc import Mapping
from dataclasses import replace

from d3rl.ope.intervals import Draws, Intervals
from d3rl.ope.results import Estimate

CONTRADICTED = (
    "The fitted models contradict wdr, which is right even if they are wrong. The logging policy "
    "may have known more than the observations hold."
)
_PREFERENCE = ("wdr", "dice", "dr", "wpdis", "pdis", "wis", "is", "fqe")
_WITHOUT_SUPPORT = ("dice", "fqe")  # these at least have a value that means something
_PRICE_OF_NO_MODEL = 1.25  # in widths of the model's interval
_LEVEL_OF_A_CONTRADICTION = 0.99


def chosen(estimates: Mapping[str, Estimate]) -> str:
    """Return the answer's key: ``wdr``, which trusts no model, unless ``dice`` is far sharper."""
    keys = [key for key in _PREFERENCE if key in estimates]
    widths = {key: e.high - e.low for key in keys if (e := estimates[key]).reliable}
    if "dice" in widths and widths.get("wdr", 0) > _PRICE_OF_NO_MODEL * widths["dice"]:
        return "dice"
    return next(key for key in (*widths, *_WITHOUT_SUPPORT, *keys) if key in estimates)


def is_contradicted(gap: Draws, intervals: Intervals) -> bool:
    """Return whether the ``gap`` between two estimates of one policy is beyond their errors."""
    strict = replace(intervals, confidence=_LEVEL_OF_A_CONTRADICTION).around(gap)
    return strict.low > 0 or strict.high < 0
