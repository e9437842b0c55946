"""How what a pipeline knows carries over to one for a changed site. Things are matched by their ids and names."""

from typing import NamedTuple, Optional, Sequence, Tuple

import numpy as np
from scipy.spatial import cKDTree

from blepos_edge.site import NOWHERE, Site
from blepos_edge.site.cells import Cells


class Renumbering(NamedTuple):
    """Each array has the new index for each old one, or NOWHERE. A last entry maps NOWHERE to itself."""

    anchor: np.ndarray
    floor: np.ndarray
    zone: np.ndarray
    cell: np.ndarray  # the nearest, on the same floor and the same side of the outline
    shift_m: np.ndarray  # to add to a place that is given from the calibration's origin


class Handover(NamedTuple):
    """Row i of the slots belongs to one tag that both sites have."""

    old_slots: np.ndarray
    new_slots: np.ndarray
    of: Renumbering

    def copy(self, new: Sequence[np.ndarray], old: Sequence[np.ndarray]) -> None:
        """Between arrays that have a row for each slot."""
        for new_array, old_array in zip(new, old):
            new_array[self.new_slots] = old_array[self.old_slots]

    def copy_entries(
        self, new: Tuple[np.ndarray, np.ndarray], old: Tuple[np.ndarray, np.ndarray], field: str, new_index: np.ndarray
    ) -> None:
        """Between each slot's lists of records, with their lengths. A record is renumbered in `field`, or dropped."""
        (new_entries, new_counts), (old_entries, old_counts) = new, old
        counts = old_counts[self.old_slots]
        entries = old_entries[self.old_slots, : counts.max(initial=0)]
        used = np.arange(entries.shape[1]) < counts[:, None]
        entries[field] = new_index[np.where(used, entries[field], NOWHERE)]
        kept = entries[field] != NOWHERE
        width = min(entries.shape[1], new_entries.shape[1])
        order = np.argsort(~kept, axis=1, kind="stable")[:, :width]
        new_entries[self.new_slots, :width] = np.take_along_axis(entries, order, axis=1)
        new_counts[self.new_slots] = np.minimum(kept.sum(axis=1), width)


def renumber(old: Site, old_cells: Cells, new: Site, new_cells: Cells) -> Renumbering:
    floor = _by_name([each.name for each in old.floors], [each.name for each in new.floors])
    if len(old.floors) == 1 and floor[0] == NOWHERE:  # the one floor has been named, or others added above it
        floor[0] = 0
    zone = _by_name(old.names.zones, new.names.zones)

    def points(cells: Cells, floors: np.ndarray) -> np.ndarray:
        outside = np.arange(len(floors)) >= cells.inside_count
        return np.column_stack([cells.place_m, 1e4 * (2 * floors + outside)])

    _, cell = cKDTree(points(new_cells, new_cells.floor)).query(points(old_cells, floor[old_cells.floor].clip(0)))
    return Renumbering(_by_name(old.anchor_ids, new.anchor_ids), floor, zone, cell, old.box_m[0] - new.box_m[0])


def _by_name(old: Sequence[Optional[str]], new: Sequence[Optional[str]]) -> np.ndarray:
    index = {name: number for number, name in enumerate(new)}
    return np.array([*(index.get(name, NOWHERE) for name in old), NOWHERE])
