"""Positions from reports that are not fresh: those that came late, and receivers' own means over many seconds.

The tag may have gone on since. For its top speed v, the age a beyond FRESH_S, and the span T of the means:

    radius <- sqrt(radius^2 + (MEAN_TRAVEL_SHARE v T / 2)^2) + v a
"""

import numpy as np

from blepos_edge.data.reports import MEAN_SPAN_S
from blepos_edge.positioning.fixes import CORRELATION_S, LAG_S
from blepos_edge.positioning.tracking.tracker import Tracks
from blepos_edge.positioning.window import Window

FRESH_S = 0.5  # Specified: any position may be this old.
# These are tuned with benchmarks/rates.py.
MEAN_TRAVEL_SHARE = 0.3  # Tags seldom keep to their top speed and their course for long.
MEAN_CORRELATION_SHARE = 0.02


def trust_means(fixes: np.ndarray, averaged: np.ndarray) -> None:
    """Have the tracker follow these fixes closely, since their noise has been smoothed once already. In place."""
    if averaged.any():
        fixes[averaged, CORRELATION_S] *= MEAN_CORRELATION_SHARE
        fixes[averaged, LAG_S] = 0.0


def allow_for_age(
    tracks: Tracks, now_s: float, window: Window, averaged: np.ndarray, max_speed_m_s: np.ndarray
) -> Tracks:
    """The tracks with radii that hold the tags now. max_speed_m_s is by slot."""
    if window.reports.time_s[0] > now_s - FRESH_S and not averaged.any():
        return tracks
    speed_m_s = max_speed_m_s[window.slots]
    accuracy_m = np.hypot(tracks.accuracy_m, averaged * MEAN_TRAVEL_SHARE * speed_m_s * MEAN_SPAN_S / 2)
    accuracy_m += speed_m_s * np.maximum(now_s - window.time_s - FRESH_S, 0.0)
    growth = (accuracy_m / tracks.accuracy_m) ** 2
    return tracks._replace(covariance_m2=tracks.covariance_m2 * growth[:, None, None], accuracy_m=accuracy_m)
