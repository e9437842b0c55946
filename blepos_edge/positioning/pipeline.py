"""The pipeline: a window's reports in, its positions out. It does no I/O and has no clock."""

import logging
import math
from typing import Optional

import numpy as np

from blepos_edge.data.positions import NO_POSITIONS, Positions
from blepos_edge.data.reports import Reports, make_reports
from blepos_edge.inference.model import Model, unusable
from blepos_edge.positioning.anchor_health import AnchorHealth
from blepos_edge.positioning.methods import geometry
from blepos_edge.positioning.methods.serving import Trained
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.tracking.kalman import Tracker
from blepos_edge.positioning.tracking.presence import Presence
from blepos_edge.positioning.tracking.zones import Zones
from blepos_edge.positioning.window import History, Window
from blepos_edge.site import Site
from blepos_edge.site.outline import confine

log = logging.getLogger(__name__)

FORGET_AFTER_S = 3600.0  # an absent tag that only a pattern matches keeps its slot for this long, if there is room


class Pipeline:
    """Raises UserError for a model that cannot serve the site. Close it when done, to free the GPU.

    falls_back: if the model fails later, go on with geometry instead of raising UserError. Only a daemon should, as a
    command's result would pass for the model's.
    """

    def __init__(self, site: Site, model: Optional[Model] = None, falls_back: bool = False) -> None:
        self.site, self._falls_back = site, falls_back
        self.tags = TagSlots(site)
        self.trained = Trained(model, site, self.tags) if model else None
        self.model_error: Optional[str] = None  # why a model that was asked for is not in use
        self._history = History(self.tags.capacity, len(site.anchors))
        self._geometry = geometry.Geometry(site, self.tags)
        self._tracker = Tracker(self.tags)
        self.anchor_health = AnchorHealth(site, self.tags)
        self._zones = Zones(site, self.tags.capacity)
        self.presence = Presence(self.tags, self._history, self._zones, site.positioning.absent_after_s)
        self._next_expiry_s = -math.inf if site.tags else math.inf  # with none listed, every tag counts as listed
        self._widest_m = math.hypot(*np.ptp(site.outline_m, axis=0)) + geometry.MARGIN_M  # a radius that holds it all

    @property
    def method(self) -> str:
        return self.trained.method.name if self.trained else geometry.NAME

    def step(self, now_s: float, reports: Reports) -> Positions:
        """The positions of the tags heard in the window that closes at `now_s`. The reports have passed a Gate."""
        self._expire(now_s)
        slots = self.tags.assign(reports.tag)
        if slots.min(initial=0) < 0:
            slots, reports = slots[slots >= 0], reports.take(slots >= 0)
        if not reports.size:
            return NO_POSITIONS
        window = self._history.add(slots, self.anchor_health.screen(reports))
        positions = self._locate(window)
        self.anchor_health.observe(reports, window, positions.place_m)
        return positions

    def warm_up(self) -> None:
        """Compile or load every kernel now, and not in the first window. Leaves no trace in the results."""
        slots = np.array([self.tags.capacity - 1] * len(self.site.anchors))
        reports = make_reports(slots * 0, b"", range(len(slots)), [[-60, math.nan, math.nan]] * len(slots))
        self._locate(self._history.add(slots, reports))
        self._history.forget(slots)

    def close(self) -> None:
        if self.trained:
            self.trained.network.close()

    def _locate(self, window: Window) -> Positions:
        fixes = self._geometry.locate(window)
        methods = np.full(len(fixes), geometry.NAME, object)
        if self.trained:
            try:
                rows, fixes_by_model = self.trained.locate(window, fixes)
                fixes[rows], methods[rows] = fixes_by_model, self.method
            except Exception as error:  # ONNX Runtime's errors share no narrower base class
                if not self._falls_back:
                    when = f"at time_s {window.time_s.max():.3f}"
                    raise unusable(self.trained.path, f"the model failed {when}: {error}") from error
                self.close()
                self.trained, self.model_error = None, f"the model failed: {error}"
                log.error("%s; carrying on with geometry", self.model_error)
        tracks = self._tracker.update(window, fixes)
        moved_m = confine(self.site.outline_m, tracks.place_m)
        np.minimum(tracks.accuracy_m + moved_m, self._widest_m, out=tracks.accuracy_m)
        zones = self._zones.update(window, tracks)
        return Positions(
            list(map(self.tags.names.__getitem__, window.slots.tolist())),
            window.time_s,
            tracks.place_m,
            tracks.velocity_m_s,
            tracks.accuracy_m,
            window.anchor_count,
            list(map(self._zones.names.__getitem__, zones.tolist())),
            methods.tolist(),
        )

    def _expire(self, now_s: float) -> None:
        """Free the slots of matched tags that are long gone; or of all that are absent, if no slot is left."""
        absent_after_s, first = self.site.positioning.absent_after_s, self.tags.listed_count
        if now_s < self._next_expiry_s and self.tags.free_count:
            return
        heard_s = self._history.heard_s[first:]
        kept_s = absent_after_s + (FORGET_AFTER_S if self.tags.free_count else 0.0)
        gone = first + np.flatnonzero(np.isfinite(heard_s) & (heard_s < now_s - kept_s))
        for slot in gone.tolist():
            self.tags.release(slot)
        self._history.forget(gone)
        self._next_expiry_s = heard_s[np.isfinite(heard_s)].min(initial=now_s) + FORGET_AFTER_S
