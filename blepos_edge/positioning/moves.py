"""Noticing that a slow tag has been moved.

A slow tag is filtered by its own clock, as if it spoke once a second. That lets a still one converge. But between two
of its packets it may have gone much further than a tag does in a second, which the filters would take for an outlier.
So when its fixes stay far from where they have been, its track begins again.
"""

from typing import Tuple

import numpy as np

from blepos_edge.base.jit import kernel
from blepos_edge.positioning.fixes import VAR_X, VAR_Y, X, Y
from blepos_edge.positioning.handover import Handover
from blepos_edge.positioning.links import Links
from blepos_edge.positioning.window import LOST_S, Window

# These are tuned with benchmarks/rates.py. Times are by the tag's own clock.
LEAST_PACE = 2.0  # A quicker tag is left to the tracker.
FAR_SD = 1.8  # Times the root of the trace of the fixes' covariance.
CONFIRMING_S = 0.7  # So the next packet must agree.
RESTLESS_S = 2.5  # For this long after a move, one far fix is believed.
MEMORY_S = 4.0

_TAG_STATE = np.dtype(
    [
        ("x_m", float),  # these three are the fixes' running means
        ("y_m", float),
        ("variance_m2", float),
        ("known_s", float),  # the time behind them
        ("far_s", float),  # since the first far fix; negative while they are near
        ("moved", np.int64),  # whether they began with a move
    ]
)


class Moves:
    def __init__(self, slot_count: int, links: Links) -> None:
        self._links = links
        self._states = np.zeros(slot_count, _TAG_STATE)

    def take_over(self, earlier: "Moves", handover: Handover) -> None:
        handover.copy([self._states], [earlier._states])

    def notice(self, window: Window, fixes: np.ndarray) -> Tuple[Window, np.ndarray]:
        """The window with the tags that were moved as lost; and a covariance to add to each fix that may be a move."""
        elapsed_s, doubt_m2, moved = _notice(window.slots, window.elapsed_s, window.pace, fixes, self._states)
        if len(moved):
            self._links.forget_means(moved)
        return window._replace(elapsed_s=elapsed_s), doubt_m2


@kernel
def _notice(
    slots: np.ndarray, elapsed_s: np.ndarray, pace: np.ndarray, fixes: np.ndarray, states: np.ndarray
) -> Tuple[np.ndarray, ...]:
    """The new elapsed times, the covariances to add, and the slots whose fixes are far."""
    far = np.empty(len(slots), np.int64)
    far_count = 0
    new_elapsed_s = np.empty(len(slots))
    doubt_m2 = np.zeros((len(slots), 3))
    for row in range(len(slots)):
        state = states[slots[row]]
        dt = new_elapsed_s[row] = elapsed_s[row]
        dx_m = fixes[row, X] - state.x_m
        dy_m = fixes[row, Y] - state.y_m
        variance_m2 = fixes[row, VAR_X] + fixes[row, VAR_Y]
        if dt > LOST_S:
            state.known_s = 0.0
            state.moved = False
        elif pace[row] >= LEAST_PACE and dx_m**2 + dy_m**2 > FAR_SD**2 * state.variance_m2:
            far[far_count] = slots[row]
            far_count += 1
            state.far_s = 0.0 if state.far_s < 0 else state.far_s + dt
            if state.far_s < CONFIRMING_S and not (state.moved and state.known_s < RESTLESS_S):
                doubt_m2[row, 0] = dx_m * dx_m / 2
                doubt_m2[row, 1] = dx_m * dy_m / 2
                doubt_m2[row, 2] = dy_m * dy_m / 2
                continue
            new_elapsed_s[row] = 2 * LOST_S
            state.known_s = 0.0
            state.moved = True
        state.far_s = -1.0
        counts_for_s = min(max(dt, 1e-3), 1.0)
        state.known_s = min(state.known_s + counts_for_s, MEMORY_S)
        gain = counts_for_s / state.known_s
        state.x_m += gain * dx_m
        state.y_m += gain * dy_m
        state.variance_m2 += gain * (variance_m2 - state.variance_m2)
    return new_elapsed_s, doubt_m2, far[:far_count]
