"""Positions, states and events as JSON."""

import functools
import json
from typing import Any, Dict, List, Optional

from blepos_edge.data.positions import Event, Positions, Sighting, State
from blepos_edge.site import Site

# A template is five times quicker than json.dumps. Site, tag and method names need no escaping; those of zones and
# floors do.
_POSITION = (
    '{"site": "SITE", "tag": "%s", "time_s": %.3f, "x_m": %.3f, "y_m": %.3f, "accuracy_m": %.2f, '
    '"vx_m_s": %.2f, "vy_m_s": %.2f, "anchor_count": %d, '
    '"zone": %s, "method": "%s", "floor": %s, "inside": %s}'
)
_as_json = functools.lru_cache(maxsize=2048)(json.dumps)


def position_payloads(site: Site, positions: Positions, epoch_s: float = 0.0) -> List[str]:
    """One JSON object for each position. `epoch_s` is added to their times."""
    rows = zip(
        positions.tag,
        (positions.time_s + epoch_s).tolist(),
        *positions.place_m.T.tolist(),
        positions.accuracy_m.tolist(),
        *positions.velocity_m_s.T.tolist(),
        positions.anchor_count.tolist(),
        map(_as_json, positions.zone),
        positions.method,
        map(_as_json, positions.floor),
        map(("false", "true").__getitem__, positions.inside.tolist()),
    )
    return list(map(_POSITION.replace("SITE", site.name).__mod__, rows))


def state_keys(state: State, epoch_s: float) -> Dict[str, Any]:
    return {
        "present": state.present,
        "zone": state.zone,
        "zones": state.zones,
        "entered_s": None if state.entered_s is None else round(state.entered_s + epoch_s, 3),
        **(state.sighting.published(epoch_s) if state.sighting else dict.fromkeys(Sighting._fields)),
    }


def state_payload(tag: str, label: Optional[str], state: State, time_s: float, epoch_s: float) -> str:
    return json.dumps({"tag": tag, "label": label, **state_keys(state, epoch_s), "time_s": round(time_s + epoch_s, 3)})


def event_payload(site: Site, event: Event, epoch_s: float = 0.0) -> str:
    dwell_s = None if event.dwell_s is None else round(event.dwell_s, 3)
    return json.dumps(
        {"site": site.name, **event._replace(time_s=round(event.time_s + epoch_s, 3), dwell_s=dwell_s)._asdict()}
    )
