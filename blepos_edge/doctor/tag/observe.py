"""Listening to one tag: its reports, where it is placed, and which anchors are out of order."""

import contextlib
import json
from typing import Dict, List, NamedTuple, Optional, Sequence

import numpy as np
from paho.mqtt.client import MQTTMessage

from blepos_edge.data.health import WORKING, AnchorStatus, ReceiverHealth
from blepos_edge.data.reports import Reports, join_reports
from blepos_edge.doctor.listening import listen
from blepos_edge.inference.model import Model
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay_positions
from blepos_edge.site import Site
from blepos_edge.sources.intake.intake import Intake
from blepos_edge.sources.intake.service import ServiceIntake
from blepos_edge.survey.names import name_of

MAX_REPORTS = 200_000


class Placed(NamedTuple):
    """A tag's last position."""

    place_m: np.ndarray
    floor: int
    accuracy_m: float
    zone: Optional[str]
    inside: bool
    method: str


class Observation(NamedTuple):
    seconds: float
    reports: Reports
    placed: Optional[Placed]
    down: Dict[str, str]  # by anchor id: why its receiver gives nothing
    set_aside: Dict[str, str]  # by anchor id: why


def observe_service(site: Site, service: ServiceIntake, tag_id: bytes, seconds: float) -> Observation:
    """The position is the one that the service publishes, which is what the user has found wrong."""
    placed: Optional[Placed] = None

    def take_position(message: MQTTMessage) -> None:
        nonlocal placed
        with contextlib.suppress(ValueError, TypeError, KeyError):
            placed = _from_keys(site, json.loads(message.payload.decode()))

    service.inbox.connection.subscribe(service.inbox.topics.position(name_of(site, tag_id)), take_position)
    reports = _gather(service, tag_id, seconds)
    return Observation(seconds, reports, placed, _down(service.receivers()), _aside(service.health.pipeline.anchors))


def observe_ports(site: Site, intake: Intake, tag_id: bytes, seconds: float, model: Optional[Model]) -> Observation:
    """The position is that of a pipeline which has heard only these seconds."""
    with contextlib.closing(Pipeline(site, model)) as pipeline:
        reports = _gather(intake, tag_id, seconds)
        down = _down(intake.receivers())
        placed = last_placed(pipeline, reports)
        return Observation(seconds, reports, placed, down, _aside(pipeline.health().anchors))


def last_placed(pipeline: Pipeline, reports: Reports) -> Optional[Placed]:
    """After the reports of one tag."""
    placed = None
    for each in replay_positions(pipeline, [reports]):
        floor = _floor_index(pipeline.site, each.floor[0])
        placed = Placed(each.place_m[0], floor, each.accuracy_m[0], each.zone[0], each.inside[0], each.method[0])
    return placed


def _gather(intake: Intake, tag_id: bytes, seconds: float) -> Reports:
    parts: List[Reports] = []
    count = 0
    for reports in listen(intake, seconds):
        if count < MAX_REPORTS:
            parts.append(reports.take(reports.tag == tag_id))
            count += parts[-1].size
    return join_reports(parts)


def _from_keys(site: Site, keys: dict) -> Placed:
    place_m = np.array([keys["x_m"], keys["y_m"]], float)
    floor = _floor_index(site, keys["floor"])
    return Placed(place_m, floor, float(keys["accuracy_m"]), keys["zone"], keys["inside"], keys["method"])


def _floor_index(site: Site, name: Optional[str]) -> int:
    return site.floor_names.index(name) if name else 0


def _down(receivers: Sequence[ReceiverHealth]) -> Dict[str, str]:
    faulty = [receiver for receiver in receivers if receiver.anchor and receiver.state not in WORKING]
    return {str(each.anchor): ": ".join(filter(None, [each.state, each.problem])) for each in faulty}


def _aside(anchors: Sequence[AnchorStatus]) -> Dict[str, str]:
    return {anchor.id: anchor.problem for anchor in anchors if anchor.problem}
