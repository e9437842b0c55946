"""What the methods with a network share: their two halves, and their bond with `geometry`."""

import abc
from typing import Any, Dict, Sequence

import numpy as np

from blepos_edge.fixes import COV_XY, COVARIANCE, PLACE, VAR_X, VAR_Y
from blepos_edge.history import Window
from blepos_edge.site import Anchor

AGREEMENT = 2.0  # standard deviations of geometry's fix within which a network's fix is taken at its word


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
    def fixes(self, outputs: np.ndarray, geometry_fixes: np.ndarray) -> np.ndarray:
        """Turn the network's outputs into fixes. `geometry_fixes` are those of `geometry` for the same tags."""


def widen_by_disagreement(fixes: np.ndarray, geometry_fixes: np.ndarray) -> None:
    """Stretch each covariance towards geometry's fix where the two are too far apart to both be right, in place.

    A network is sure of itself even where it was never trained, and its validation errors cannot show that.
    """
    gap_m = geometry_fixes[:, PLACE] - fixes[:, PLACE]
    allowed_m2 = AGREEMENT**2 * (geometry_fixes[:, VAR_X] + geometry_fixes[:, VAR_Y]) / 2
    ratio = (gap_m**2).sum(axis=1) / allowed_m2
    share = ratio**2 / (1 + ratio**2) / 2
    stretch_m2 = np.empty((len(fixes), VAR_Y + 1))
    stretch_m2[:, VAR_X], stretch_m2[:, COV_XY], stretch_m2[:, VAR_Y] = (
        gap_m[:, 0] ** 2,
        gap_m.prod(axis=1),
        gap_m[:, 1] ** 2,
    )
    fixes[:, COVARIANCE] += share[:, None] * stretch_m2[:, COVARIANCE]
