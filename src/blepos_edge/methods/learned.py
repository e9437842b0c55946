"""What the methods with a network share: their two halves, and their bond with `geometry`."""

import abc
from typing import Any, Dict, Sequence

import numpy as np

from blepos_edge.fixes import COVARIANCE, PLACE, VAR_X, VAR_Y
from blepos_edge.history import Window
from blepos_edge.site import Anchor


class LearnedMethod(abc.ABC):
    """Training calls `inputs` as the daemon does, so that a network sees in service what it saw in training.

    Windows reach it with the model's anchors, in the model's order.
    """

    name: str
    input_size: int
    output_size: int

    @abc.abstractmethod
    def __init__(self, anchors: Sequence[Anchor], settings: Dict[str, Any], slot_count: int) -> None:
        """Set up the filters from the settings in a model file."""

    @abc.abstractmethod
    def inputs(self, window: Window) -> np.ndarray:
        """Fold a window into the history, and return the network's inputs: float32 (tags, input_size)."""

    @abc.abstractmethod
    def fixes(self, inputs: np.ndarray, outputs: np.ndarray, geometry_fixes: np.ndarray) -> np.ndarray:
        """Turn the network's outputs into fixes. `geometry_fixes` are those of `geometry` for the same tags."""


def hand_over(fixes: np.ndarray, geometry_fixes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each fix, blended with a share of geometry's."""
    return fixes + shares[:, None] * (geometry_fixes - fixes)


def widen_by_disagreement(fixes: np.ndarray, geometry_fixes: np.ndarray, deviations: float) -> None:
    """Stretch each covariance towards geometry's fix where the two are too far apart to both be right, in place.

    A network is sure of itself even in a case that it never met, and its validation errors cannot show that.
    deviations: the gap, in standard deviations of geometry's fix, at which either is as likely to be the wrong one.
    """
    dx_m, dy_m = (geometry_fixes[:, PLACE] - fixes[:, PLACE]).T
    odds = ((dx_m**2 + dy_m**2) / (deviations**2 * (geometry_fixes[:, VAR_X] + geometry_fixes[:, VAR_Y]) / 2)) ** 3
    fixes[:, COVARIANCE] += (np.array([dx_m**2, dx_m * dy_m, dy_m**2]) * odds / (1 + odds) / 2).T
