"""What settings and arguments must be, with errors that say so."""

import dataclasses
import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Annotated, Any


@dataclasses.dataclass(frozen=True)
class Rule:
    """What a value must be. Attach it to a field with ``Annotated``."""

    description: str
    holds: Callable[[Any], bool]

    def check(self, name: str, value: Any) -> None:
        if not self.holds(value):
            raise ValueError(f"{name} must be {self.description}, but it is {value!r}.")


def one_of(*choices: str) -> Rule:
    return Rule(f"one of {', '.join(choices)}", lambda value: value in choices)


def optional(rule: Rule) -> Rule:
    return Rule(f"{rule.description} or None", lambda value: value is None or rule.holds(value))


COUNT = Rule("a whole number from 1", lambda n: isinstance(n, (int, Integral)) and int(n) >= 1)
INDEX = Rule("a whole number from 0", lambda n: isinstance(n, Integral) and int(n) >= 0)
FINITE = Rule("a finite number", lambda x: isinstance(x, Real) and math.isfinite(x))
FRACTION = Rule("a number from 0 to 1", lambda x: FINITE.holds(x) and 0 <= x <= 1)
POSITIVE = Rule("a number above 0", lambda x: FINITE.holds(x) and x > 0)
NON_NEGATIVE = Rule("a number from 0", lambda x: FINITE.holds(x) and x >= 0)
LIMIT = Rule("a number from 0, or inf", lambda x: isinstance(x, Real) and float(x) >= 0)

Count = Annotated[int, COUNT]
Index = Annotated[int, INDEX]
Finite = Annotated[float, FINITE]
Fraction = Annotated[float, FRACTION]
Limit = Annotated[float, LIMIT]
Positive = Annotated[float, POSITIVE]
NonNegative = Annotated[float, NON_NEGATIVE]


def whole(value: Any) -> Any:
    """An ``int`` for a whole number that was written otherwise, such as 1e6."""
    return int(value) if FINITE.holds(value) and value % 1 == 0 else value


def check(rule: Rule, **values: Any) -> None:
    """Apply one rule to a function's arguments."""
    for name, value in values.items():
        rule.check(name, value)
