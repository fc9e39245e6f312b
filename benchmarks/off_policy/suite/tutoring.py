"""A hidden skill that only answers show, and students who may quit."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from suite.task import DiscreteTask, Outcome, with_empty_cells

DIFFICULTY = np.array([-1.0, 0.3, 1.6, 0.0])
SCHOOLS = np.array([f"{district}-{n:02}" for district in "ABC" for n in range(30)])


class Tutoring(DiscreteTask):
    """A student learns most from exercises near their skill, and quits more often after failing.

    The reward is the mark in an exam, which comes on leaving or after 20 lessons.
    """

    labels = ("easy", "medium", "hard", "video")
    horizon = 20
    logs_propensities = False

    def start(self, n, rng):
        school = pd.Series(rng.choice(SCHOOLS, n))
        skill = rng.normal(-0.8 + 0.6 * school.str.startswith("A"), 0.6)
        return pd.DataFrame({"school": school, "skill": skill, "solved": False, "lesson": 0})

    def observe(self, state, rng):
        quiz = rng.normal(50 + 15 * state.skill, 14).round()
        minutes = rng.lognormal(2.5 - 0.2 * state.skill, 0.4).round(1)
        marks = pd.DataFrame({"quiz": quiz, "minutes": minutes}, state.index)
        return with_empty_cells(marks, [0.2, 0.05], rng).join(state[["school", "solved"]])

    def step(self, state, actions, rng):
        gap, watches = DIFFICULTY[actions] - state.skill, actions == 3
        state["solved"] = ~watches & (rng.random(len(state)) < expit(-1.5 * gap))
        state["skill"] += np.where(watches, 0.02, 0.15 * np.exp(-(gap**2) / 1.5))
        state["lesson"] += 1
        quits = rng.random(len(state)) < np.where(state.solved | watches, 0.01, 0.04)
        leaves = quits | (state.lesson == self.horizon).to_numpy()
        return Outcome(leaves * rng.normal(50 + 15 * state.skill, 6), leaves)

    def logged_probabilities(self, rows):
        ahead = (rows.quiz.fillna(50) - 50) / 40
        return softmax(np.outer(ahead, [-1, 0, 1, 0]) + np.array([0.3, 0.3, -0.3, 0]), 1)

    def rules(self):
        def by_quiz(rows):
            return self.named(np.digitize(rows.quiz.fillna(50), [38, 72]))

        return {
            "by quiz": by_quiz,
            "by quiz at 30%": self.sometimes(by_quiz, 0.3),
            "video at 40%": self.sometimes(self.always("video"), 0.4),
            "harder after success": lambda rows: np.where(rows.solved, "medium", "easy"),
            "always hard": self.always("hard"),
            "always video": self.always("video"),
        }
