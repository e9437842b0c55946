"""The protocols that a site file can name."""

import importlib
from typing import Dict

from blepos_edge.site import Site
from blepos_edge.sources.source import Protocol

MODULES = (  # in this folder; each declares a PROTOCOL
    "ublox",
    "silabs",
    "ti_host_test",
    "hci",
    "text",
    "esphome",
    "espresense",
    "minew",
    "ingics",
    "openmqttgateway",
    "silabs_mqtt",
)

_declared = [importlib.import_module(f"{__package__}.{module}").PROTOCOL for module in MODULES]
PROTOCOLS: Dict[str, Protocol] = {protocol.name: protocol for protocol in _declared}


def may_average(site: Site) -> bool:
    return any(PROTOCOLS[receiver.protocol].may_average for receiver in site.receivers)
