"""A learned method's bond with `geometry`, which is its check and its fallback."""

import numpy as np

from blepos_edge.positioning.fixes import COVARIANCE, PLACE, VAR_X, VAR_Y


def hand_over(fixes: np.ndarray, geometry_fixes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each fix, blended with a share of geometry's."""
    return fixes + shares[:, None] * (geometry_fixes - fixes)


def widen_by_disagreement(fixes: np.ndarray, geometry_fixes: np.ndarray, even_odds_sd: float) -> None:
    """Stretch each covariance towards geometry's fix where the two are too far apart to both be right, in place.

    A network is sure of itself even in a case that it never met, and its validation errors cannot show that. For the
    gap d between the fixes, and the standard deviation s of geometry's along one axis:

        odds = (|d| / (even_odds_sd s))^6
        covariance <- covariance + odds / (1 + odds) d d' / 2
    """
    dx_m, dy_m = (geometry_fixes[:, PLACE] - fixes[:, PLACE]).T
    variance_m2 = (geometry_fixes[:, VAR_X] + geometry_fixes[:, VAR_Y]) / 2
    odds = ((dx_m**2 + dy_m**2) / (even_odds_sd**2 * variance_m2)) ** 3
    outer_m2 = np.array([dx_m**2, dx_m * dy_m, dy_m**2])
    fixes[:, COVARIANCE] += (outer_m2 * odds / (1 + odds) / 2).T
