"""Simulated receiver boards: what each protocol would send for a report."""

import abc
import math
from typing import Dict, Sequence, Type


class Board(abc.ABC):
    def __init__(self, serial_number: int) -> None:
        self.address = f"{0xB0A2D0000000 + serial_number:012X}"

    @abc.abstractmethod
    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        """The bytes for one report."""


class UbloxBoard(Board):
    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        rssi, azimuth, elevation = (0 if math.isnan(value) else round(value) for value in measured)
        clock_ms = int(time_s * 1000) % 2**32
        fields = (
            f'{rssi},{azimuth},{elevation},0,{clock_ms % 37},"{self.address}","",{clock_ms},{clock_ms // 20 % 65536}'
        )
        return f"\r\n+UUDF:{tag_id.upper():0>12},{fields}\r\n".encode()


class TextBoard(Board):
    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        cells = ["" if math.isnan(value) else f"{value:.1f}" for value in measured]
        return ",".join([tag_id, *(cells if any(cells[1:]) else cells[:1])]).encode() + b"\n"


BOARDS: Dict[str, Type[Board]] = {"ublox": UbloxBoard, "text": TextBoard}
