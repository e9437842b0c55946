"""What a learned method is: two halves around a network, from a window to its inputs and from its outputs to fixes."""

import abc
from typing import Any, Dict, Sequence

import numpy as np

from blepos_edge.positioning.filters.dense import DenseWindow
from blepos_edge.site import Anchor


class LearnedMethod(abc.ABC):
    """Training calls `inputs` as the daemon does, so that a network sees in service what it saw in training.

    Windows reach it with the model's anchors, in the model's order.
    """

    name: str
    input_size: int
    output_size: int
    knows_zones = True  # whether its place tells zones apart better than the building's belief does
    by_slot: Sequence[np.ndarray] = ()  # all that its filters hold, each with a row for each slot

    @abc.abstractmethod
    def __init__(self, anchors: Sequence[Anchor], settings: Dict[str, Any], slot_count: int) -> None:
        """Set up the filters from the settings in a model file."""

    @abc.abstractmethod
    def inputs(self, window: DenseWindow) -> np.ndarray:
        """Fold a window into the history, and return the network's inputs: float32 (tags, input_size)."""

    @abc.abstractmethod
    def fixes(self, inputs: np.ndarray, outputs: np.ndarray, geometry_fixes: np.ndarray) -> np.ndarray:
        """Turn the network's outputs into fixes. `geometry_fixes` are those of `geometry` for the same tags."""
