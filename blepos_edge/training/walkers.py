"""Many tags that walk at once, a step at a time, for training.

The simulator has walks of its own, so that a model is never tested on the walks that it was trained to expect.
"""

import numpy as np

# These are tuned with benchmarks/accuracy.py.
WAYPOINTS = 8
REST_SHARE, MEAN_REST_S = 0.2, 25.0
SLOWEST_M_S = 0.25


class Walkers:
    """Tags that each follow a route at their own speed, and sometimes rest at a waypoint."""

    def __init__(self, routes_m: np.ndarray, fastest_m_s: float, rng: np.random.Generator) -> None:
        self._routes_m, self._rng = routes_m, rng
        self.place_m = routes_m[:, 0].copy()
        self._goal = np.ones(len(routes_m), int)
        self._speeds_m_s = SLOWEST_M_S * (fastest_m_s / SLOWEST_M_S) ** rng.random(len(routes_m))
        self._rest_s = self._rests_s(len(routes_m))

    def advance(self, step_s: np.ndarray) -> np.ndarray:
        """Move on, and return each one's speed."""
        self._rest_s -= step_s
        speeds_m_s = self._speeds_m_s * (self._rest_s <= 0)
        ahead_m = self._routes_m[np.arange(len(step_s)), self._goal % WAYPOINTS] - self.place_m
        share = np.minimum(speeds_m_s * step_s / (np.hypot(*ahead_m.T) + 1e-9), 1.0)
        self.place_m += share[:, None] * ahead_m
        arrived = share == 1
        self._goal += arrived
        self._rest_s[arrived] = self._rests_s(arrived.sum())
        return speeds_m_s

    def _rests_s(self, count: int) -> np.ndarray:
        return self._rng.exponential(MEAN_REST_S, count) * (self._rng.random(count) < REST_SHARE)
