"""The decoder of each protocol that a site file can name."""

from typing import Dict, Type

from blepos_edge.sources.protocols.hci import HciDecoder
from blepos_edge.sources.protocols.silabs import SilabsDecoder
from blepos_edge.sources.protocols.text import TextDecoder
from blepos_edge.sources.protocols.ti_host_test import TiHostTestDecoder
from blepos_edge.sources.protocols.ublox import UbloxDecoder
from blepos_edge.sources.serial.decoder import Decoder

DECODERS: Dict[str, Type[Decoder]] = {
    "ublox": UbloxDecoder,
    "silabs": SilabsDecoder,
    "ti-host-test": TiHostTestDecoder,
    "hci": HciDecoder,
    "text": TextDecoder,
}
