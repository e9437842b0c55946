"""A grid of square cells over a floor."""

from typing import NamedTuple, Tuple

import numpy as np


class Grid(NamedTuple):
    """Cell (i, j) is centred on `origin_m + (i, j) * cell_m`, and has the number `i * shape[1] + j`."""

    origin_m: np.ndarray
    cell_m: float
    shape: Tuple[int, int]

    @classmethod
    def over(cls, outline_m: np.ndarray, cell_m: float, margin_m: float = 0.0, max_cells: float = 1e6) -> "Grid":
        """The grid that covers an outline and a margin round it, with larger cells if there would be too many."""
        low_m, high_m = outline_m.min(axis=0) - margin_m, outline_m.max(axis=0) + margin_m
        cell_m = max(cell_m, float(np.sqrt(np.prod(high_m - low_m) / max_cells)))
        counts = np.maximum(np.ceil((high_m - low_m) / cell_m - 1e-6), 1)
        return cls((low_m + high_m - (counts - 1) * cell_m) / 2, cell_m, (int(counts[0]), int(counts[1])))

    def centres_m(self) -> np.ndarray:
        """(cells, 2), in order of the cells' numbers."""
        return np.ascontiguousarray(self.origin_m + self.cell_m * np.indices(self.shape).reshape(2, -1).T)

    def cells(self, places_m: np.ndarray) -> np.ndarray:
        """The number of the cell nearest to each of the (places, 2)."""
        i, j = np.rint((places_m - self.origin_m) / self.cell_m).astype(np.intp).T
        return np.ravel_multi_index((i, j), self.shape, mode="clip")
