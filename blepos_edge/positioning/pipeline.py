"""The pipeline: a window's reports in, and all that they changed out. It does no I/O and has no clock."""

import logging
import math
from typing import Any, Callable, List, Optional

import numpy as np

from blepos_edge.data.health import Drops, PipelineHealth
from blepos_edge.data.positions import NO_POSITIONS, Changes, Positions
from blepos_edge.data.reports import Hearing, Reports, make_reports
from blepos_edge.inference.model import Model, unusable
from blepos_edge.positioning.building.belief import Beliefs, Whereabouts
from blepos_edge.positioning.fixes import COVARIANCE
from blepos_edge.positioning.handover import Handover, Renumbering, renumber
from blepos_edge.positioning.health.anchors import AnchorHealth
from blepos_edge.positioning.links import Links
from blepos_edge.positioning.methods import geometry
from blepos_edge.positioning.methods.serving import ServingModel
from blepos_edge.positioning.moves import Moves
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.tracking.age import allow_for_age, trust_means
from blepos_edge.positioning.tracking.presence import Presence
from blepos_edge.positioning.tracking.states import States
from blepos_edge.positioning.tracking.tracker import Tracker, Tracks
from blepos_edge.positioning.tracking.zones import Zones
from blepos_edge.positioning.window import History, SlottedReports, Window
from blepos_edge.radio.calibration import Calibration
from blepos_edge.site import Site
from blepos_edge.site.cells import cut_into_cells

log = logging.getLogger(__name__)


class Pipeline:
    """Raises UserError for a model that cannot serve the site. Close it when done, to free the GPU.

    falls_back: if the model fails later, go on with geometry instead of raising UserError. Only a daemon should, as a
        command's result would pass for the model's.
    model_error: why there is no model, if one was asked for.
    """

    def __init__(
        self, site: Site, model: Optional[Model] = None, falls_back: bool = False, model_error: Optional[str] = None
    ) -> None:
        self.site = site
        self._falls_back = falls_back
        self._model_error = model_error
        entered, site = site, model.card.calibrated(site) if model else site
        calibration = Calibration(site)
        self._cells = cells = cut_into_cells(site)
        self._renumbering: Optional[Renumbering] = None

        self._tags = TagSlots(site)
        self._model = ServingModel(model, entered, calibration, self._tags) if model else None
        self._history = History(self._tags.capacity)
        self._links = Links(self._tags, len(site.anchors))
        self._beliefs = Beliefs(site, cells, calibration, self._tags)
        self._geometry = geometry.Geometry(site, cells, calibration, self._beliefs, self._tags)
        self._tracker = Tracker(site, self._tags)
        self._zones = Zones(site, self._tags.capacity)
        self._moves = Moves(self._tags.capacity, self._links)
        self._presence = Presence(self._tags, self._history, self._links, len(site.anchors))
        self._states = States(site, self._tags, self._history, self._links, self._beliefs, self._zones, self._presence)
        self._anchor_health = AnchorHealth(site, calibration, self._tags, self._links)
        self.memories = self._states.memories
        self.all_states = self._states.all_states
        self.restore = self._states.restore
        self.shift_restored = self._states.shift_restored

    def step(self, now_s: float, reports: Reports, hearing: Optional[Hearing] = None) -> Changes:
        """Close a window at `now_s`. Its reports have passed a Gate.

        hearing: by default, every receiver worked. The silence of one that did not says nothing of a tag.
        """
        for slot in self._tags.expire(now_s, self._history, self._presence.absent):
            self._states.let_go(slot)
        trusted = self._anchor_health.trusted
        hearing = hearing._replace(anchors=hearing.anchors & trusted) if hearing else Hearing(trusted)
        self._beliefs.silence.follow(hearing.anchors)
        positions = NO_POSITIONS
        slotted = self._tags.assign(reports)
        self._links.add(slotted)  # with the anchors that are set aside, so that they can show that they agree again
        usable = self._history.exclude_overtaken(self._anchor_health.exclude(slotted), now_s)
        if len(usable.slot):
            positions = self._locate(now_s, self._history.add(usable), self._anchor_health.observe)
        self._presence.review(now_s, hearing)
        states, events = self._states.changes(now_s)
        return Changes(now_s, positions, states, events)

    @property
    def due_s(self) -> float:
        """A window without reports changes no state until this time has passed, so a replay can skip it."""
        return self._presence.due_s

    @property
    def drops(self) -> Drops:
        return Drops(reports_without_slot=self._tags.refused_count, reports_without_link=self._links.refused_count)

    def health(self) -> PipelineHealth:
        model = self._model
        return PipelineHealth(
            method=model.method.name if model else geometry.NAME,
            backend=model.network.backend if model else "numba",
            backend_reason=model.network.reason if model else "geometry has no network to run",
            model_error=self._model_error,
            tags_present=self._states.present_count,
            anchors=self._anchor_health.statuses(),
        )

    def warm_up(self) -> None:
        """Compile or load every kernel now, and not in the first window. Leaves no trace in the results."""
        count = min(len(self.site.anchors), 4)
        spare_slot = np.full(count, self._tags.capacity - 1)
        reports = make_reports(np.zeros(count), b"", range(count), [[-60, math.nan, math.nan]] * count)
        slotted = SlottedReports.of(reports, spare_slot)
        self._links.add(slotted)
        self._locate(0.0, self._history.add(slotted), self._anchor_health.warm_up)
        self._history.forget(spare_slot)
        self._presence.warm_up()
        self._states.warm_up()

    def prepare_to_succeed(self, earlier: "Pipeline") -> None:
        """The slow half of `take_over`, which another thread may do while the earlier pipeline goes on."""
        self._renumbering = renumber(earlier.site, earlier._cells, self.site, self._cells)

    def take_over(self, earlier: "Pipeline") -> None:
        """Before the first window: go on from where the pipeline of an earlier version of the site is."""
        assert self._renumbering, "prepare_to_succeed comes first"
        handover = Handover(*self._tags.take_over(earlier._tags), self._renumbering)
        handover.copy([self._history.heard_s], [earlier._history.heard_s])
        for new, old in zip(self._stages(), earlier._stages()):
            if new and old:
                new.take_over(old, handover)

    def close(self) -> None:
        if self._model:
            self._model.network.close()

    def _stages(self) -> List[Any]:
        """Those that remember something. The states come last, since they read the others."""
        locating = [self._links, self._beliefs, self._geometry, self._model, self._moves, self._anchor_health]
        return [*locating, self._tracker, self._zones, self._presence, self._states]

    def _locate(
        self, now_s: float, window: Window, observe: Callable[[Window, Whereabouts, Tracks], None]
    ) -> Positions:
        window = self._links.paced(window)
        evidence = self._links.evidence(window.slots, window.time_s, self._anchor_health.trusted)
        believed = self._beliefs.update(window, evidence)
        fixes, sharp = self._geometry.locate(window, evidence, believed)
        window, doubt_m2 = self._moves.notice(window, fixes)
        methods = self._apply_model(window, believed, fixes, sharp)
        fixes[:, COVARIANCE] += doubt_m2
        trust_means(fixes, evidence.averaged)
        tracks = self._tracker.update(window, fixes, believed, sharp)
        zones = self._zones.update(window, tracks, believed, sharp)
        observe(window, believed, tracks)
        tracks = allow_for_age(tracks, now_s, window, evidence.averaged, self._tags.max_speed_m_s)
        return Positions(
            tag=[self._tags.names[slot] for slot in window.slots.tolist()],
            time_s=window.time_s,
            place_m=tracks.place_m,
            velocity_m_s=tracks.velocity_m_s,
            covariance_m2=tracks.covariance_m2,
            accuracy_m=tracks.accuracy_m,
            anchor_count=evidence.anchor_count,
            floor=[self._zones.floor_names[floor] for floor in believed.floor.tolist()],
            inside=believed.inside,
            zone=[self._zones.names[zone] for zone in zones.tolist()],
            method=methods,
        )

    def _apply_model(self, window: Window, believed: Whereabouts, fixes: np.ndarray, sharp: np.ndarray) -> List[str]:
        """Put the model's fixes in the place of geometry's, and return the name of the method behind each."""
        methods = [geometry.NAME] * len(fixes)
        if self._model:
            try:
                rows, fixes_by_model = self._model.locate(window, believed, fixes)
            except Exception as error:  # ONNX Runtime's errors share no narrower base class
                if not self._falls_back:
                    when = f"at time_s {window.time_s.max():.3f}"
                    raise unusable(self._model.path, f"the model failed {when}: {error}") from error
                self._give_up_model(error)
            else:
                fixes[rows] = fixes_by_model
                sharp[rows] |= self._model.method.knows_zones
                for row in rows.tolist():
                    methods[row] = self._model.method.name
        return methods

    def _give_up_model(self, cause: Exception) -> None:
        self.close()
        self._model = None
        self._model_error = f"the model failed: {cause}"
        log.error("%s; carrying on with geometry", self._model_error)
