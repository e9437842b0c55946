"""The `silabs-mqtt` protocol: Silicon Labs' own host locator, which publishes a JSON object for each pair of angles."""

import math
import re
from typing import List, Optional

from blepos_edge.sources.network.broker import broker_protocol
from blepos_edge.sources.network.format import Format, News, Reading, address_of, node_key, number_of, parsed

_OWN_LEVELS = re.compile(r"/angle(/.*)?$|/#?$")


class SilabsMqtt(Format):
    def filters(self, topic: Optional[str]) -> List[str]:
        return [_OWN_LEVELS.sub("", topic or "silabs/aoa") + "/angle/+/+"]

    def read(self, topic: str, payload: bytes) -> List[News]:
        locator, tag = topic.split("/")[-2:]
        keys = parsed(payload)
        measured = (math.nan, number_of(keys["azimuth"]), number_of(keys["elevation"]))
        return [News(locator, [Reading(address_of(node_key(tag)), measured)])]


PROTOCOL = broker_protocol(
    "silabs-mqtt",
    SilabsMqtt,
    angles=("polar",),
    gives_rssi=False,
    idle_hint="The host must be set to report angles, and the tags must be on its allow list",
)
