"""A one-step task with a budget: discounts raise the sales, and cost money."""

import numpy as np

from suite.offers import MARGINS, Offers
from suite.task import Outcome


class Coupons(Offers):
    """The reward is the price of a sale, and the cost is the discount that was given on it."""

    def step(self, state, actions, rng):
        buys = super().step(state, actions, rng).reward > 0
        return Outcome(MARGINS[0] * buys, True, (MARGINS[0] - MARGINS[actions]) * buys)

    def rules(self):
        def targeted(most_spent, offers_vouchers):
            def rule(rows):
                is_thrifty = rows.spent < most_spent
                remote = is_thrifty & rows.postcode.str.startswith("N", na=False)
                young = is_thrifty & (rows.age < 40) & offers_vouchers
                return np.select([remote, young], ["shipping", "voucher"], "no offer")

            return rule

        return {
            f"shipping{' and vouchers' * vouchers} below {most}": targeted(most, vouchers)
            for most in (30, 60, 120, 1000)
            for vouchers in (False, True)
        }
