"""A grid of square cells over a floor."""

import math
from typing import NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import kernel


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

    def covered_by(self, outline_m: np.ndarray) -> np.ndarray:
        """The numbers of the cells whose centres lie inside an outline, in rising order."""
        return _scan((outline_m - self.origin_m) / self.cell_m, *self.shape)


@kernel
def _scan(corners: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    """Fill a polygon, whose corners are given in cells, a row at a time."""
    first_row = max(math.ceil(corners[:, 0].min()), 0)
    end_row = min(math.floor(corners[:, 0].max()) + 1, row_count)
    widest = min(int(corners[:, 1].max() - corners[:, 1].min()) + 2, column_count)
    cells = np.empty(max(end_row - first_row, 0) * widest, np.int64)
    crossings = np.empty(len(corners))
    count = 0
    for row in range(first_row, end_row):
        crossing_count = 0
        for corner in range(len(corners)):
            i0, j0 = corners[corner - 1, 0], corners[corner - 1, 1]
            i1, j1 = corners[corner, 0], corners[corner, 1]
            if (i0 > row) != (i1 > row):
                crossings[crossing_count] = j0 + (j1 - j0) * (row - i0) / (i1 - i0)
                place = crossing_count  # an insertion sort, as a row has few crossings
                while place > 0 and crossings[place - 1] > crossings[place]:
                    crossings[place - 1], crossings[place] = crossings[place], crossings[place - 1]
                    place -= 1
                crossing_count += 1
        for entry in range(0, crossing_count, 2):
            for column in range(
                max(math.ceil(crossings[entry]), 0), min(math.ceil(crossings[entry + 1]), column_count)
            ):
                cells[count] = row * column_count + column
                count += 1
    return cells[:count]
