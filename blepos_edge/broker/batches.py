"""The messages in which the daemon relays its reports to `record`, `doctor` and `survey`.

A batch is JSON. Its reports are packed rows in base64, as thousands of JSON numbers would cost a window milliseconds.
"""

import base64
import json
import math
from typing import Dict, List, NamedTuple, Sequence

import numpy as np

from blepos_edge.data.reports import TAG_ID, Reports, canonical_id

FORMAT_VERSION = 1
LEASE_S = 5.0  # for which one request keeps the reports coming
RENEWAL_S = 1.0
LONGEST_PAUSE_S = 0.25  # after which a batch is sent even if it is empty

# `tag` and `anchor` are indices into the batch's own lists.
_ROW = np.dtype([("age_s", "<f4"), ("tag", "<u2"), ("anchor", "<u2"), ("measured", "<f4", 3), ("averaged", "u1")])
MAX_ROWS = 5000  # 140 kB


class OtherFormat(ValueError):
    """The batch is from a release that this one cannot read."""


class Batch(NamedTuple):
    run: str  # differs with each start of the daemon
    first: int  # how many reports that run had taken before these, relayed or not
    clock_s: float  # the daemon's monotonic clock, at the close of the window
    epoch_s: float  # turns that into Unix time
    site: Dict[str, str]  # the fingerprints of its site file's parts
    anchor_ids: Sequence[str]  # what `reports.anchor` has indices of
    reports: Reports  # on the daemon's clock

    def to_json(self) -> str:
        reports = self.reports
        tag_ids = reports.tag.tolist()
        number_of_tag = {tag_id: number for number, tag_id in enumerate(dict.fromkeys(tag_ids))}
        anchors, anchor_numbers = np.unique(reports.anchor, return_inverse=True)
        rows = np.empty(reports.size, _ROW)
        rows["age_s"] = self.clock_s - reports.time_s
        rows["tag"] = list(map(number_of_tag.__getitem__, tag_ids))
        rows["anchor"] = anchor_numbers
        rows["measured"] = reports.measured
        rows["averaged"] = reports.averaged
        return json.dumps(
            {
                "format_version": FORMAT_VERSION,
                "run": self.run,
                "first": self.first,
                "clock_s": self.clock_s,
                "epoch_s": self.epoch_s,
                "site": self.site,
                "tags": [tag_id.decode() for tag_id in number_of_tag],
                "anchors": [self.anchor_ids[anchor] for anchor in anchors.tolist()],
                "rows": base64.b64encode(rows.tobytes()).decode(),
            }
        )

    @classmethod
    def from_json(cls, payload: bytes) -> "Batch":
        """Raises ValueError for whatever is no batch."""
        try:
            return cls._from_keys(json.loads(payload.decode()))
        except (TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            raise ValueError(f"this is no batch: {error!r}") from error

    @classmethod
    def _from_keys(cls, keys: dict) -> "Batch":
        if keys["format_version"] != FORMAT_VERSION:
            raise OtherFormat
        rows = np.frombuffer(base64.b64decode(keys["rows"]), _ROW)
        tag_ids = np.array([canonical_id(tag_id).encode() for tag_id in keys["tags"]], TAG_ID)
        anchor_ids: List[str] = list(map(str, keys["anchors"]))
        clock_s = float(keys["clock_s"])
        epoch_s = float(keys["epoch_s"])
        if not math.isfinite(clock_s + epoch_s + rows["age_s"].sum()) or (rows["anchor"] >= len(anchor_ids)).any():
            raise ValueError("a time or an anchor is out of range")
        reports = Reports(
            time_s=clock_s - rows["age_s"].astype(float),
            tag=tag_ids[rows["tag"]],
            anchor=rows["anchor"].astype(np.int32),
            measured=rows["measured"].astype(np.float32, order="C"),
            averaged=rows["averaged"] != 0,
        )
        return cls(str(keys["run"]), int(keys["first"]), clock_s, epoch_s, dict(keys["site"]), anchor_ids, reports)
