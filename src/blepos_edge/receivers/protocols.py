"""The decoder of each protocol that a site file can name."""

from typing import Dict, Type

from blepos_edge.receivers.decoder import Decoder
from blepos_edge.receivers.hci import HciDecoder
from blepos_edge.receivers.silabs import SilabsDecoder
from blepos_edge.receivers.text import TextDecoder
from blepos_edge.receivers.ti_host_test import TiHostTestDecoder
from blepos_edge.receivers.ublox import UbloxDecoder

DECODERS: Dict[str, Type[Decoder]] = {
    "ublox": UbloxDecoder,
    "silabs": SilabsDecoder,
    "ti-host-test": TiHostTestDecoder,
    "hci": HciDecoder,
    "text": TextDecoder,
}
