"""Write onboarding.csv, for docs/tutorial.md. The data is made up.

For four weeks, a shop sends each new customer a tip, a coupon or nothing, mostly at random. A tip
raises the customer's skill, which pays in later weeks. A coupon pays at once, but only on the free
plan. The best policy is `best_message`.
"""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

MESSAGES = ["coupon", "nothing", "tip"]
LOGGED_CHANCES = [0.3, 0.4, 0.3]
WEEKS, TOP_SKILL = 4, 2
PLANS = ["free", "paid"]


def outcome(plan: str, skill: int, message: str) -> tuple[float, int]:
    """The week's mean profit, and the next week's skill."""
    extra = {"coupon": 1.0 if plan == "free" else -2.0, "nothing": 0.0, "tip": -1.0}[message]
    return 3.0 * skill + extra, min(skill + (message == "tip"), TOP_SKILL)


def best_message(plan: str, skill: int, week: int) -> str:
    if skill < TOP_SKILL and week < WEEKS:
        return "tip"
    return "coupon" if plan == "free" else "nothing"


def true_return(policy: Callable[[str, int, int], str]) -> float:
    """The exact mean profit from a customer, for a policy that is called like `best_message`."""
    total = 0.0
    for plan in PLANS:
        for start in range(TOP_SKILL):
            skill = start
            for week in range(1, WEEKS + 1):
                profit, skill = outcome(plan, skill, policy(plan, skill, week))
                total += profit
    return total / (len(PLANS) * TOP_SKILL)


def logged_rows(customers: int, rng: np.random.Generator) -> Iterator[list]:
    for customer in range(customers):
        plan, skill = PLANS[rng.integers(len(PLANS))], int(rng.integers(TOP_SKILL))
        for week in range(1, WEEKS + 1):
            choice = rng.choice(len(MESSAGES), p=LOGGED_CHANCES)
            profit, next_skill = outcome(plan, skill, MESSAGES[choice])
            paid = round(profit + rng.normal(), 2)
            yield [customer, week, plan, skill, MESSAGES[choice], LOGGED_CHANCES[choice], paid]
            skill = next_skill


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    rows = list(logged_rows(3000, rng))
    rng.shuffle(rows)
    with Path("onboarding.csv").open("w", newline="", encoding="utf-8") as file:
        header = ["customer", "week", "plan", "skill", "message", "propensity", "profit"]
        csv.writer(file).writerows([header, *rows])
