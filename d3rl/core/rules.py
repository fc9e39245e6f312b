"""Rules that validate settings and arguments, and the field types that carry them."""

import dataclasses
import math
import reprlib
from collections.abc import Callable
from numbers import Integral, Real
from typing import Annotated, Any

from d3rl.core.limits import MAX_ACTIONS, MAX_MULTIPLE, MAX_SIZE


@dataclasses.dataclass(frozen=True)
class Rule:
    """A condition on a value. Attach it to a config's field with ``Annotated``.

    Attributes:
        description: The words that complete "NAME must be ..." in the error message.
        holds: The function that returns whether a value is valid.
    """

    description: str
    holds: Callable[[Any], bool]

    def check(self, name: str, value: Any) -> None:
        """Raise a ``ValueError`` that mentions ``name`` if ``value`` breaks the rule."""
        if not self.holds(value):
            shown = reprlib.repr(value) if isinstance(value, (list, tuple)) else repr(value)
            raise ValueError(f"{name} must be {self.description}, but it is {shown}.")


def one_of(*choices: str) -> Rule:
    """Return a rule that accepts only ``choices``."""
    return Rule(f"one of {', '.join(choices)}", lambda value: value in choices)


def optional(rule: Rule) -> Rule:
    """Return a rule that accepts ``None`` and whatever ``rule`` accepts."""
    return Rule(f"{rule.description} or None", lambda value: value is None or rule.holds(value))


def up_to(most: int, rule: Rule) -> Rule:
    """Return a rule that accepts the numbers up to ``most`` that ``rule`` accepts."""
    return Rule(f"{rule.description} to {most:,}", lambda n: rule.holds(n) and n <= most)


COUNT = Rule("a whole number from 1", lambda n: isinstance(n, (int, Integral)) and int(n) >= 1)
INDEX = Rule("a whole number from 0", lambda n: isinstance(n, Integral) and int(n) >= 0)
SIZE = up_to(MAX_SIZE, COUNT)  # a number of rows or of features
MULTIPLE = up_to(MAX_MULTIPLE, COUNT)  # a number that multiplies the work on every row
ACTION_COUNT = Rule(
    f"at most {MAX_ACTIONS:,} (if actions are ids, renumber them from 0)",
    lambda n: n <= MAX_ACTIONS,
)
FINITE = Rule("a finite number", lambda x: isinstance(x, Real) and math.isfinite(x))
FRACTION = Rule("a number from 0 to 1", lambda x: FINITE.holds(x) and 0 <= x <= 1)
POSITIVE = Rule("a number above 0", lambda x: FINITE.holds(x) and x > 0)
NON_NEGATIVE = Rule("a number from 0", lambda x: FINITE.holds(x) and x >= 0)
LIMIT = Rule("a number from 0, or inf", lambda x: isinstance(x, Real) and float(x) >= 0)

Count = Annotated[int, COUNT]
Index = Annotated[int, INDEX]
Size = Annotated[int, SIZE]
Multiple = Annotated[int, MULTIPLE]
MultipleOrZero = Annotated[int, up_to(MAX_MULTIPLE, INDEX)]
Finite = Annotated[float, FINITE]
Fraction = Annotated[float, FRACTION]
Limit = Annotated[float, LIMIT]
Positive = Annotated[float, POSITIVE]
NonNegative = Annotated[float, NON_NEGATIVE]


def whole(value: Any) -> Any:
    """Return ``value`` as an ``int`` if it is a whole number such as 1e6, and else unchanged."""
    return int(value) if FINITE.holds(value) and value % 1 == 0 else value


def check(rule: Rule, **values: Any) -> None:
    """Check each keyword argument against ``rule``, as in ``check(COUNT, n_steps=n_steps)``."""
    for name, value in values.items():
        rule.check(name, value)
