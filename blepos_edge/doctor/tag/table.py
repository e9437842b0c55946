"""A comparison as a table, with a row for each anchor that matters."""

from typing import List

import numpy as np

from blepos_edge.data.reports import RSSI
from blepos_edge.doctor.tag.compare import Comparison
from blepos_edge.doctor.tag.observe import Observation
from blepos_edge.site import Site

KINDS = ("RSSI dBm", "azimuth deg", "elevation deg")
MOST_FAINT = 8  # of the silent anchors that were too far to hear it, those that get a row


def table(site: Site, seen: Observation, comparison: Comparison) -> List[str]:
    """The loudest that should be comes first. A * marks a reading that is further off than usual."""
    count, measured = comparison.readings
    kinds = [kind for kind in range(len(KINDS)) if kind == RSSI or not np.isnan(measured[:, kind]).all()]
    by_level = np.argsort(-comparison.expected[:, RSSI], kind="stable").tolist()
    faint = [anchor for anchor in by_level if not count[anchor] and not comparison.missed[anchor]]
    left_out = set(faint[MOST_FAINT:])
    rows = [["anchor", "reports", *(heading for kind in kinds for heading in (KINDS[kind], "should be")), ""]]
    for anchor in by_level:
        if anchor not in left_out:
            cells = [cell for kind in kinds for cell in _cells(comparison, anchor, kind)]
            rows.append([site.anchors[anchor].id, str(count[anchor]), *cells, _remark(site, seen, comparison, anchor)])
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:-1], widths[1:]), row[-1]]).rstrip() for row in rows
    ]
    if left_out:
        lines.append(f"{len(left_out)} more anchors did not hear it, and were not sure to.")
    return lines


def _cells(comparison: Comparison, anchor: int, kind: int) -> List[str]:
    reading = _whole(comparison.readings.measured[anchor, kind])
    return [reading + (" *" if comparison.odd[anchor, kind] else "  "), _whole(comparison.expected[anchor, kind])]


def _whole(value: float) -> str:
    return "" if np.isnan(value) else str(int(round(value)))


def _remark(site: Site, seen: Observation, comparison: Comparison, anchor: int) -> str:
    anchor_id = site.anchors[anchor].id
    remarks = {
        "set aside": anchor_id in seen.set_aside,
        "its receiver is down": anchor_id in seen.down,
        "silent, and should have heard it": comparison.missed[anchor],
    }
    return "; ".join(remark for remark, holds in remarks.items() if holds)
