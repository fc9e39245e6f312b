"""The model of ICU-Sepsis (Choudhary et al., 2024), in which a policy's value is known exactly."""

import numpy as np
import wheels

FIRST_END, SURVIVAL, LIMIT = 713, 714, 500


class Sepsis:
    def __init__(self):
        model = np.load(wheels.read("icu-sepsis", "2.0.1", "icu_sepsis/envs/assets/dynamics.npz"))
        moves = model["tx_mat"][:FIRST_END]
        self.limits, self.moves, self.rewards = (
            moves.cumsum(2),
            moves[..., :FIRST_END],
            moves[..., SURVIVAL],
        )
        self.starts, self.clinicians = model["d_0"][:FIRST_END], model["expert_policy"][:FIRST_END]
        self.features = model["state_cluster_centers"][:FIRST_END].astype(np.float32)

    def values(self, policy):
        """V, exactly."""
        flow = np.einsum("sa,sat->st", policy, self.moves)
        return np.linalg.solve(np.eye(FIRST_END) - flow, (policy * self.rewards).sum(1))

    def mixed(self, rate, sign):
        """The clinicians' policy, but at ``rate`` the best or worst of their common actions."""
        q = self.rewards + self.moves @ self.values(self.clinicians)
        picks = np.where(self.clinicians >= 0.05, sign * q, -np.inf).argmax(1)
        return (1 - rate) * self.clinicians + rate * np.eye(q.shape[1])[picks]
