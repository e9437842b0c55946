"""A model in service on a site: its method's two halves around its network."""

from typing import Tuple

import numpy as np

from blepos_edge.inference.model import Model, match_anchors, unusable
from blepos_edge.inference.network import Network
from blepos_edge.positioning.fixes import FIX_COLUMNS, PLACE
from blepos_edge.positioning.methods.registry import LEARNED_METHODS
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.window import History, Window
from blepos_edge.radio import model as radio
from blepos_edge.site import Site


class Trained:
    """Raises UserError for a model that cannot serve the site."""

    def __init__(self, model: Model, site: Site, tags: TagSlots) -> None:
        card, slot_count = model.card, tags.capacity
        self.path = model.path
        self._anchors, self._tags = site.anchors, tags
        if card.method not in LEARNED_METHODS:
            raise unusable(model.path, f'this release has no method "{card.method}"')
        try:
            self._model_anchor = match_anchors(model, site)
            self.method = LEARNED_METHODS[card.method](card.anchors, card.settings, slot_count)
            inputs = np.zeros((1, model.cpu.input_size), np.float32)
            outputs = model.cpu.run(inputs)
            if (model.cpu.input_size, outputs.size) != (self.method.input_size, self.method.output_size):
                raise ValueError("the network has another size")
            if not np.isfinite(self.method.fixes(inputs, outputs, np.ones((1, FIX_COLUMNS)))).all():
                raise ValueError("its output is not finite")
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise unusable(model.path, f"the model is damaged ({error})") from error
        same_anchors = self._model_anchor.tolist() == list(range(len(card.anchors)))
        heights_m = {site.tag_height_m, *(tag.height_m for tag in site.tags if tag.height_m is not None)}
        # The height that tags must be brought to; None if they are all there, or if the model does not say.
        self._height_m = None if heights_m == {card.tag_height_m} else card.tag_height_m
        as_trained = same_anchors and self._height_m is None
        self._own_history = None if as_trained else History(slot_count, len(card.anchors))
        self.network = Network(model, site.positioning.backend)

    def locate(self, window: Window, geometry_fixes: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        """The rows of the window that the model can place, and their fixes.

        The rest are left to geometry: tags that only anchors unknown to the model have heard.
        """
        rows = np.arange(len(window.slots))
        if self._height_m is not None:
            window = self._at_trained_height(window, geometry_fixes[:, PLACE], self._height_m)
        if self._own_history:
            rows, window = self._with_model_anchors(self._own_history, window)
        if not len(rows):
            return rows, geometry_fixes[rows]
        inputs = self.method.inputs(window)
        return rows, self.method.fixes(inputs, self.network.run(inputs), geometry_fixes[rows])

    def _at_trained_height(self, window: Window, places_m: np.ndarray, height_m: float) -> Window:
        """Only its reports change. The correction varies slowly, so geometry's places are near enough."""
        heights_m = self._tags.height_m[window.slots][window.rows]
        reports = radio.at_height(self._anchors, window.reports, places_m[window.rows], heights_m, height_m)
        return window._replace(reports=reports)

    def _with_model_anchors(self, history: History, window: Window) -> Tuple[np.ndarray, Window]:
        history.forget(window.slots[np.isinf(window.elapsed_s)])
        reports = window.reports._replace(anchor=self._model_anchor[window.reports.anchor])
        known = reports.anchor >= 0
        own = history.add(window.slots[window.rows[known]], reports.take(known))
        rows = np.empty(len(own.slots), np.int64)
        rows[own.rows] = window.rows[known]
        return rows, own
