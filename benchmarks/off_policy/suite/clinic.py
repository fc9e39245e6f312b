"""Noisy views of a hidden state, with empty cells, many codes, and an outcome at the end."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from suite.task import DiscreteTask, Outcome, with_empty_cells

# A vital's usual value, its unit of variation, and how much it shows the infection and the strain.
VITALS = {
    "temperature": (37.0, 0.7, 1.0, 0.0),
    "white cells": (8000, 2500, 0.8, 0.1),
    "crp": (40, 15, 0.9, 0.0),
    "pulse": (80, 12, 0.5, 0.5),
    "breaths": (16, 3, 0.4, 0.3),
    "pressure": (120, 14, -0.3, -0.5),
    "creatinine": (1.0, 0.2, 0.0, 1.0),
    "lactate": (1.5, 0.3, 0.3, 0.7),
    "oxygen": (0.95, 0.01, -0.3, -0.2),
    "sodium": (140, 3, 0.0, 0.0),
}
FAMILIES, CODES_PER_FAMILY = "ABGJKN", 55
FAMILIES_FOR_DRUG_A = list("AGK")
CODES = np.array([f"{family}{n:02}" for n in range(CODES_PER_FAMILY) for family in FAMILIES])
CODE_SHARES = 1 / (20 + np.arange(len(CODES)))


class Clinic(DiscreteTask):
    """A stay has 10 to 40 rows. Drugs fight an infection but strain the body, which fluids help.

    The family of the diagnosis decides which of two drugs works. The reward is 1 for a recovery.
    """

    labels = ("watch", "drug a", "drug b", "both drugs", "fluids")
    horizon = 40
    logs_propensities = False

    def start(self, n, rng):
        diagnosis = pd.Series(rng.choice(CODES, n, p=CODE_SHARES / CODE_SHARES.sum()))
        return pd.DataFrame(
            {
                "infection": rng.normal(1.5, 0.6, n),
                "strain": rng.normal(0.3, 0.4, n),
                "diagnosis": diagnosis,
                "needs_a": _needs_drug_a(diagnosis),
                "steps_left": rng.integers(10, self.horizon + 1, n),
            }
        )

    def observe(self, state, rng):
        usual, unit, *loadings = np.array(list(VITALS.values())).T
        signal = state[["infection", "strain"]].to_numpy() @ loadings
        vitals = pd.DataFrame(usual + unit * rng.normal(signal, 1), state.index, list(VITALS))
        rows = with_empty_cells(vitals.round(3), np.linspace(0.05, 0.15, len(VITALS)), rng)
        return rows.assign(diagnosis=state.diagnosis)

    def step(self, state, actions, rng):
        gets_a, gets_b = np.isin(actions, [1, 3]), np.isin(actions, [2, 3])
        cure = 0.22 * np.where(state.needs_a, gets_a, gets_b)
        harm = np.array([0, 0.05, 0.05, 0.22, -0.15])[actions]
        shocks = rng.normal(0, 0.1, (2, len(state)))
        state["infection"] = (0.95 * state.infection + 0.11 - cure + shocks[0]).clip(0)
        state["strain"] = (0.93 * state.strain + harm + shocks[1]).clip(0)
        state["steps_left"] -= 1
        leaves = (state.steps_left == 0).to_numpy()
        chance = expit(3.2 - 2.0 * state.infection - 1.6 * state.strain).to_numpy()
        return Outcome(1.0 * (leaves & (rng.random(len(state)) < chance)), leaves)

    def logged_probabilities(self, rows):
        fever, strain = _score(rows, "temperature"), _score(rows, "creatinine")
        habit = 0.3 * _needs_drug_a(rows.diagnosis)
        drug = 0.3 * fever
        preferences = [0.6 - drug, drug + habit, drug + 0.3 - habit, drug - 0.8, 0.3 * strain]
        return softmax(np.column_stack(preferences), 1)

    def rules(self):
        def by_family(rows):
            return np.where(_needs_drug_a(rows.diagnosis), "drug a", "drug b")

        def careful(rows):
            is_strained = _score(rows, "creatinine") > _score(rows, "temperature") + 1
            return np.where(is_strained, "fluids", by_family(rows))

        return {
            "careful": careful,
            "careful at 25%": self.sometimes(careful, 0.25),
            "by fever": lambda rows: np.where(rows.temperature > 37.6, "both drugs", "fluids"),
            "watch at 25%": self.sometimes(self.always("watch"), 0.25),
            "always drug a": self.always("drug a"),
            "always watch": self.always("watch"),
        }


def _needs_drug_a(diagnoses):
    return diagnoses.str.startswith(tuple(FAMILIES_FOR_DRUG_A)).to_numpy(bool)


def _score(rows, vital):
    usual, unit, *_ = VITALS[vital]
    return ((rows[vital] - usual) / unit).fillna(0).to_numpy()
