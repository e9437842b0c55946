"""The `text` protocol, for home-made firmware: lines of ID,RSSI or ID,RSSI,AZIMUTH,ELEVATION."""

import math

from blepos_edge.data.reports import canonical_id
from blepos_edge.site.layout import ANGLE_CONVENTIONS
from blepos_edge.sources.serial.decoder import Decoded, LineDecoder, decoded
from blepos_edge.sources.serial.source import serial_protocol


class TextDecoder(LineDecoder):
    def parse(self, lines: bytes) -> Decoded:
        rows, end = [], 0
        ids = {}  # kept for this call alone, as it may hold the addresses of passers-by
        for line in lines.decode("ascii", "replace").split("\n"):
            end += len(line) + 1
            if not line.strip():
                continue
            spelling, *cells = line.split(",")
            try:
                values = [float(cell) if cell.strip() else None for cell in cells]
                given = [value for value in values if value is not None]
                if len(values) not in (1, 3) or not given or math.isnan(sum(given)) or len(line) > self.max_line_bytes:
                    raise ValueError(line)
                if spelling not in ids:
                    ids[spelling] = canonical_id(spelling).encode()
            except ValueError:
                self.bad_byte_count += len(line)
                continue
            rssi, azimuth, elevation = (math.nan if value is None else value for value in (values + [None, None])[:3])
            rows.append((end, ids[spelling], (rssi, azimuth, elevation)))
        self.frame_count += len(rows)
        return decoded(rows)


PROTOCOL = serial_protocol("text", TextDecoder, angles=ANGLE_CONVENTIONS, gives_any_id=True)
