"""The topics of a site, and the JSON that goes on them."""

import functools
import json
from typing import List

import numpy as np

from blepos_edge.pipeline import Positions
from blepos_edge.site import Site
from blepos_edge.tracking.presence import State

ONLINE, OFFLINE = "online", "offline"
ALIVE, NOT_ALIVE = '{"alive": true}', '{"alive": false}'
HEARTBEAT_S = 2.0  # how often the daemon says that it is alive
ALIVE_FOR_S = 10.0  # how long that may be believed

# A template is five times quicker than json.dumps. Site, tag and method names need no escaping; zone names do.
_POSITION = (
    '{"site": "SITE", "tag": "%s", "time_s": %.3f, "x_m": %.3f, "y_m": %.3f, "accuracy_m": %.2f, '
    '"vx_m_s": %.2f, "vy_m_s": %.2f, "anchor_count": %d, "zone": %s, "method": "%s"}'
)
_as_json = functools.lru_cache(maxsize=1024)(json.dumps)


class Topics:
    def __init__(self, site: Site) -> None:
        self.root = f"{site.mqtt.topic_prefix}/{site.name}"
        self.status, self.health = f"{self.root}/status", f"{self.root}/health"
        self.alive = f"{self.root}/alive"
        self.daemon_summary = f"{self.root}/summary"

    def position(self, tag: str) -> str:
        return f"{self.root}/tags/{tag}/position"

    def state(self, tag: str) -> str:
        return f"{self.root}/tags/{tag}/state"

    def summary(self, tag: str) -> str:
        return f"{self.root}/tags/{tag}/summary"


def position_payloads(site: Site, positions: Positions, epoch_s: float = 0.0) -> List[str]:
    """One JSON object for each position. `epoch_s` is added to their times."""
    numbers = np.vstack(
        [positions.time_s + epoch_s, positions.place_m.T, positions.accuracy_m, positions.velocity_m_s.T]
    )
    zones = map(_as_json, positions.zone)
    rows = zip(positions.tag, *numbers.tolist(), positions.anchor_count.tolist(), zones, positions.method)
    return list(map(_POSITION.replace("SITE", site.name).__mod__, rows))


def state_payload(tag: str, state: State, time_s: float) -> str:
    return json.dumps({"tag": tag, "present": state.present, "zone": state.zone, "time_s": round(time_s, 3)})
