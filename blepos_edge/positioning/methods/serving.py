"""A model in service on a site: its method's two halves around its network."""

from typing import Tuple

import numpy as np

from blepos_edge.inference.model import Card, Model, match_anchors, unusable
from blepos_edge.inference.network import Network
from blepos_edge.positioning.building.belief import Whereabouts
from blepos_edge.positioning.filters.dense import DenseHistory, DenseWindow
from blepos_edge.positioning.fixes import FIX_COLUMNS, FLOOR, PLACE
from blepos_edge.positioning.handover import Handover
from blepos_edge.positioning.methods.method import LearnedMethod
from blepos_edge.positioning.methods.registry import LEARNED_METHODS
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.window import LOST_S, Window
from blepos_edge.radio.calibration import Calibration
from blepos_edge.site import Anchor, Site


class ServingModel:
    """Raises UserError for a model that cannot serve the site."""

    def __init__(self, model: Model, site: Site, calibration: Calibration, tags: TagSlots) -> None:
        card = model.card
        if card.method not in LEARNED_METHODS:
            raise unusable(model.path, f'this release has no method "{card.method}"')
        self.path = model.path
        self._onnx_bytes = model.onnx_bytes
        self._calibration = calibration
        self._tags = tags
        try:
            self._model_anchor = match_anchors(model, site)  # for each of the site's anchors; -1 if it has none
            self.method = LEARNED_METHODS[card.method](card.anchors, card.settings, tags.capacity)
            _try_out(model, self.method)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise unusable(model.path, f"the model is damaged ({error})") from error

        # The height that tags must be brought to; None if they are all there, or if the model does not say.
        self._height_m = None if site.tag_heights_m == [card.tag_height_m] else card.tag_height_m
        self._knows_every_anchor = (self._model_anchor >= 0).all()
        self._model_floor = _model_floors(card, site, site.anchors[self._model_anchor.argmax()])
        self._own_s = np.zeros(tags.capacity)  # each tag's own clock, at its newest report
        self._history = DenseHistory(tags.capacity, len(card.anchors))
        self.network = Network(model, site.positioning.backend)

    def locate(
        self, window: Window, believed: Whereabouts, geometry_fixes: np.ndarray
    ) -> Tuple[np.ndarray, np.ndarray]:
        """The rows of the window that the model can place, and their fixes.

        The rest are left to geometry: tags that are outside or on a floor that it lacks, or that only anchors unknown
        to the model have heard.
        """
        rows, own = self._as_in_training(window, geometry_fixes[:, PLACE], believed.floor)
        if not len(rows):
            return rows, geometry_fixes[rows]
        inputs = self.method.inputs(own)
        given = geometry_fixes[rows]
        given[:, FLOOR] = self._model_floor[believed.floor[rows]]
        fixes = self.method.fixes(inputs, self.network.run(inputs), given)
        known = believed.inside[rows] & (given[:, FLOOR] >= 0)
        return rows[known], fixes[known]

    def take_over(self, earlier: "ServingModel", handover: Handover) -> None:
        """The filters of another model are of no use."""
        if earlier._onnx_bytes == self._onnx_bytes:
            new, old = ([each._own_s, *each._history.by_slot, *each.method.by_slot] for each in (self, earlier))
            handover.copy(new, old)

    def _as_in_training(
        self, window: Window, places_m: np.ndarray, floor: np.ndarray
    ) -> Tuple[np.ndarray, DenseWindow]:
        """The window as the model knows them, and the row of the given window that each of its rows is."""
        reports = window.reports
        rows = window.rows
        if self._height_m is not None:  # the correction varies slowly, so geometry's places are near enough
            from_m = self._tags.height_m[reports.slot]
            correction = self._calibration.height_correction(
                reports.anchor, places_m[rows], floor[rows], from_m, self._height_m
            )
            reports = reports._replace(measured=reports.measured + correction)
        reports = reports._replace(anchor=self._model_anchor[reports.anchor], time_s=self._own_times_s(window))
        if not self._knows_every_anchor:
            known = reports.anchor >= 0
            reports = reports.take(known)
            rows = rows[known]

        self._history.forget(window.slots[window.elapsed_s > LOST_S])
        own = self._history.add(reports)
        given_rows = np.empty(len(own.slots), np.int64)
        given_rows[own.rows] = rows
        return given_rows, own

    def _own_times_s(self, window: Window) -> np.ndarray:
        """Each report's time by its tag's own clock."""
        is_lost = window.elapsed_s > LOST_S
        self._own_s[window.slots] = own_s = np.where(is_lost, 0.0, self._own_s[window.slots] + window.elapsed_s)
        rows = window.rows
        return own_s[rows] + (window.reports.time_s - window.time_s[rows]) / window.pace[rows]


def _model_floors(card: Card, site: Site, known: Anchor) -> np.ndarray:
    """For each of the site's floors, the model's; -1 if it has none. A model of one floor is of that of its anchors."""
    if not card.floors:
        return np.where(np.arange(len(site.floors)) == site.floor_of(known), 0, -1)
    return np.array([card.floors.index(floor.name) if floor.name in card.floors else -1 for floor in site.floors])


def _try_out(model: Model, method: LearnedMethod) -> None:
    """Raises ValueError unless the network fits the method's settings."""
    inputs = np.zeros((1, model.cpu.input_size), np.float32)
    outputs = model.cpu.run(inputs)
    if (model.cpu.input_size, outputs.size) != (method.input_size, method.output_size):
        raise ValueError("the network has another size")
    if not np.isfinite(method.fixes(inputs, outputs, np.ones((1, FIX_COLUMNS)))).all():
        raise ValueError("its output is not finite")
