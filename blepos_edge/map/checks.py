"""Reading the daemon's messages, which anyone on the broker could have sent. Each function raises one of MALFORMED."""

import json
import math
from typing import Any, Dict, List, NamedTuple, Optional

from blepos_edge.data.health import STARTING, WORKING, Health
from blepos_edge.data.positions import ENTER, LEAVE, Event
from blepos_edge.data.reports import LATEST_S
from blepos_edge.history.thinning import Place
from blepos_edge.site.values import MAX_COORDINATE_M

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
MAX_TEXT = 500
GOOD, WARN, BAD = "good", "warn", "bad"  # as the page names its colours


def text(value: Any) -> Optional[str]:
    return value[:MAX_TEXT].encode(errors="replace").decode() if isinstance(value, str) else None


def number(value: Any, limit: float = math.inf) -> float:
    if not abs(value) < limit:
        raise ValueError("out of range")
    return float(value)


def unix_time(value: Any) -> float:
    return max(number(value, LATEST_S), 0.0)


def place_in(keys: Dict[str, Any]) -> Place:
    """Of a position or a state."""
    return Place(
        x_m=number(keys["x_m"], 2 * MAX_COORDINATE_M),
        y_m=number(keys["y_m"], 2 * MAX_COORDINATE_M),
        accuracy_m=max(number(keys["accuracy_m"], MAX_COORDINATE_M), 0.0),
        zone=text(keys.get("zone")),
        floor=text(keys.get("floor")),
        inside=keys.get("inside") is not False,
    )


def read_event(payload: bytes) -> Event:
    keys = json.loads(payload.decode())
    tag, zone = text(keys["tag"]), text(keys["zone"])
    if not tag or not zone or keys["event"] not in (ENTER, LEAVE):
        raise ValueError("no event")
    dwell_s = None if keys["event"] == ENTER else unix_time(keys["dwell_s"] or 0)
    return Event(tag, keys["event"], zone, unix_time(keys["time_s"]), dwell_s)


class Remark(NamedTuple):
    """A line for the page."""

    about: str
    level: str
    text: str


class HealthView(NamedTuple):
    health: Health  # as it came, but with a sound time
    anchors: List[Remark]  # one for each, with all that is said of it and of its receivers
    faults: List[Remark]  # the worst first


def read_health(payload: str) -> HealthView:
    health = Health.from_json(payload)
    remarks = []
    for receiver in health.receivers:
        about = text(receiver.anchor) or f"receiver on {text(receiver.tag)}"
        state, problem = text(receiver.state), text(receiver.problem)
        if problem:
            remarks.append(Remark(about, WARN if state in WORKING else BAD, f"{state}: {problem}"))
        else:
            said = f"{state}, {number(receiver.reports_per_s):.0f} reports/s"
            remarks.append(Remark(about, GOOD if state in WORKING else STARTING, said))
    remarks += [
        Remark(str(text(anchor.id)), WARN, f"set aside: {text(anchor.problem)}")
        for anchor in health.pipeline.anchors
        if anchor.problem
    ]
    remarks.sort(key=lambda remark: (BAD, WARN, STARTING, GOOD).index(remark.level))
    problems = {
        "the site file": health.reload_problem and f"not reloaded: {text(health.reload_problem)}",
        "the model": health.pipeline.model_error and f"not in use: {text(health.pipeline.model_error)}",
        "the broker": text(health.broker_problem),
        "the saved state": text(health.state_problem),
    }
    faults = [Remark(about, BAD, problem) for about, problem in problems.items() if problem]
    faults += [remark for remark in remarks if remark.level in (BAD, WARN)]
    return HealthView(health._replace(time_s=unix_time(health.time_s)), _by_anchor(remarks), faults)


def _by_anchor(worst_first: List[Remark]) -> List[Remark]:
    joined: Dict[str, Remark] = {}
    for remark in worst_first:
        earlier = joined.get(remark.about)
        joined[remark.about] = earlier._replace(text=f"{earlier.text}; {remark.text}") if earlier else remark
    return list(joined.values())
