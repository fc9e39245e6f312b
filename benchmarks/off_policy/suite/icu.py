"""ICU-Sepsis (Choudhary et al., 2024), whose dynamics and logging policy come from real stays."""

import numpy as np
import pandas as pd
from drawing import draw_indices
from sepsis import FIRST_END, LIMIT, SURVIVAL, Sepsis

from suite.task import DiscreteTask, Outcome


class IcuSepsis(DiscreteTask):
    """Each of 713 states shows its cluster's centre. The reward is 1 for survival."""

    labels = tuple(f"treatment {n:02}" for n in range(25))
    horizon = LIMIT

    def __init__(self):
        self.model = Sepsis()
        self.centres = pd.DataFrame(self.model.features).add_prefix("measure ")
        self.keys = pd.Index(_keys(self.centres))

    def start(self, n, rng):
        return pd.DataFrame({"cluster": rng.choice(FIRST_END, n, p=self.model.starts)})

    def observe(self, state, rng):
        return self.centres.iloc[state.cluster].set_axis(state.index)

    def step(self, state, actions, rng):
        state["cluster"] = after = draw_indices(self.model.limits[state.cluster, actions], rng)
        return Outcome(1.0 * (after == SURVIVAL), after >= FIRST_END)

    def logged_probabilities(self, rows):
        return self.model.clinicians[self._clusters(rows)]

    def rules(self):
        def mixed(rate, sign):
            table = self.model.mixed(rate, sign)
            return lambda rows: self.as_frame(table[self._clusters(rows)])

        return {
            f"{name} at {rate:.0%}": mixed(rate, sign)
            for name, sign in (("best", 1), ("worst", -1))
            for rate in (0.1, 0.5, 1)
        }

    def _clusters(self, rows):
        return self.keys.get_indexer(_keys(rows[self.centres.columns]))


def _keys(rows):
    return pd.util.hash_pandas_object(rows.astype(np.float32), index=False)
