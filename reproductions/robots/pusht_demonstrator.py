"""A scripted policy for PushT. It sees the T's corners and its own position, and has no memory.

The contact has no friction, so a push moves the T along the normal and turns it about its centre of
mass. Of the places where it could push, it takes the one that gains most for the walk there.
All geometry is in the T's own frame, whose origin is the middle of the bar's outer edge.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

BOXES = np.array([[[-60, 0], [60, 30]], [[-15, 30], [15, 120]]])
CENTRE_OF_MASS, INERTIA = np.array([0, 45]), 3000
GOAL, GOAL_ANGLE = np.array([256, 256]), np.pi / 4
RADIUS, CLEARANCE, CELL = 15, 8, 4
TURN_LENGTH = 55  # a radian counts as this many pixels
WALK, PUSH = 36, 16  # pixels of lead on each step
WALK_COST = 0.0025

# Each row is a point on the outline, and the direction of the push there.
CONTACTS = np.array(
    [
        *[(x, 0, 0, 1) for x in (-48, -24, 0, 24, 48)],
        *[(x, 30, 0, -1) for x in (-48, 48)],
        *[(side * 60, 15, -side, 0) for side in (-1, 1)],
        *[(side * 15, y, -side, 0) for side in (-1, 1) for y in (56, 82, 108)],
        (0, 120, 0, -1),
    ],
    float,
)


def rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def distance_to_block(points):
    gaps = np.maximum(BOXES[:, 0] - points[:, None], points[:, None] - BOXES[:, 1]).clip(0)
    return np.linalg.norm(gaps, axis=2).min(1)


class Demonstrator:
    def __init__(self):
        self.points, self.normals = CONTACTS[:, :2], CONTACTS[:, 2:]
        self.arms = self.points - CENTRE_OF_MASS
        self.turns = (self.arms * self.normals[:, ::-1]) @ [1, -1] / INERTIA
        self.ready = self.points - (RADIUS + CLEARANCE) * self.normals

        # The shortest walks round the T, from each cell of a grid to each place of readiness.
        axis = np.arange(-140, 200, CELL)
        cells = np.stack(np.meshgrid(axis, axis), 2).reshape(-1, 2)
        self.cells = cells[distance_to_block(cells) > RADIUS - CELL]
        self.tree = KDTree(self.cells)
        a, b = self.tree.query_pairs(2.3 * CELL, output_type="ndarray").T
        tight = distance_to_block(self.cells) < RADIUS + CLEARANCE - 1
        costs = np.linalg.norm(self.cells[a] - self.cells[b], axis=1) * (
            1 + 2 * (tight[a] | tight[b])
        )
        graph = csr_array((costs, (a, b)), shape=(len(self.cells),) * 2)
        ends = self.tree.query(self.ready)[1]
        self.walks, self.onward = dijkstra(graph, False, ends, return_predecessors=True)

    def __call__(self, observation):
        corners = observation["observation.environment_state"].reshape(8, 2)
        origin, along = (corners[0] + corners[1]) / 2, corners[1] - corners[0]
        angle = np.arctan2(along[1], along[0])
        frame = rotation(angle)
        agent = (observation["observation.state"] - origin) @ frame

        shift = (GOAL + rotation(GOAL_ANGLE) @ CENTRE_OF_MASS - origin) @ frame - CENTRE_OF_MASS
        turn = (GOAL_ANGLE - angle + np.pi) % (2 * np.pi) - np.pi
        error = np.append(shift, TURN_LENGTH * turn)
        motions = np.column_stack([self.normals, TURN_LENGTH * self.turns])
        sizes = np.linalg.norm(motions, axis=1)
        alignment = motions @ error / sizes / (np.linalg.norm(error) + 1e-9)

        beside = agent - (self.points - RADIUS * self.normals)
        depth = (beside * self.normals).sum(1)
        aside = np.linalg.norm(beside - depth[:, None] * self.normals, axis=1)
        engaged = (aside < 11) & (depth > -CLEARANCE - 12) & (depth < 6)
        cell = self.tree.query(agent)[1]
        places = origin + self.ready @ frame.T
        outside = ((places < 0) | (places > 512)).any(1)
        best = np.argmax(alignment - WALK_COST * ~engaged * (self.walks[:, cell] + 60) - outside)

        if engaged[best]:
            needed = (
                motions[best] @ error / sizes[best] ** 2 * (1 + INERTIA * self.turns[best] ** 2)
            )
            target = (
                self.points[best] + (np.clip(0.5 * needed, 2, PUSH) - RADIUS) * self.normals[best]
            )
        else:
            target = self.walk(agent, cell, best)
        return (origin + frame @ target).clip(0, 512).astype(np.float32)

    def walk(self, agent, cell, contact):
        """The farthest point of the path, within one step, that a straight line reaches."""
        path = [cell]
        while (cell := self.onward[contact, cell]) >= 0:
            path.append(cell)
        points = np.vstack([self.cells[path], self.ready[contact]])
        lines = agent + np.linspace(0.1, 1, 10)[:, None, None] * (points - agent)
        room = distance_to_block(lines.reshape(-1, 2)).reshape(10, -1).min(0)
        enough = min(RADIUS + CLEARANCE / 2, distance_to_block(agent[None])[0] - 1)
        way = points[max(np.flatnonzero(room >= enough), default=min(2, len(path)))] - agent
        return agent + way * min(1, WALK / (np.linalg.norm(way) + 1e-9))
