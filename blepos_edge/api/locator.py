"""The daemon's pipeline, fed a report at a time and by names."""

import math
import os
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Tuple, Union

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.config import load
from blepos_edge.config.doubts import warn_of_doubts
from blepos_edge.data.positions import Positions
from blepos_edge.data.reports import LATEST_S, canonical_id, make_reports
from blepos_edge.inference.model import load_model
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay_positions
from blepos_edge.site import Site
from blepos_edge.sources.gate import Gate
from blepos_edge.sources.listener import MAX_AGE_S

MAX_WAITING_REPORTS = 1_000_000
FileName = Union[str, "os.PathLike[str]"]


def load_site(path: FileName) -> Site:
    """The site that a site file describes. Raises UserError with every mistake in it."""
    return warn_of_doubts(load.load_site(Path(path)))


def parse_site(text: str, folder: FileName = ".") -> Site:
    """The site that the text of a site file describes. File names in it are relative to `folder`."""
    return warn_of_doubts(load.parse_site(text, Path(folder) / "<site>"))


class Position(NamedTuple):
    """The fields are those of a position on MQTT, with the covariance besides."""

    tag: str
    time_s: float
    x_m: float
    y_m: float
    covariance_m2: np.ndarray  # (2, 2), of the error in x and y
    accuracy_m: float
    vx_m_s: float
    vy_m_s: float
    anchor_count: int
    zone: Optional[str]
    method: str
    floor: Optional[str]
    inside: bool


class Locator:
    """Turns reports into positions, as the daemon does. It opens no port and no socket, and reads no clock.

    model: a file from `blepos train`; "none" for geometry; or by default the site file's.
    One thread must make, use and close it. A `with` block closes it, which frees the GPU.
    """

    def __init__(self, site: Site, model: Optional[FileName] = None) -> None:
        model_path = site.model_path(None if model is None else os.fspath(model))
        self._site = site
        self._pipeline = Pipeline(site, load_model(model_path) if model_path else None)
        self._pipeline.warm_up()
        self._gate = Gate(site)
        self._anchor_index = {anchor_id: index for index, anchor_id in enumerate(site.anchor_ids)}
        self._id_of_name = {tag.name: tag.id.encode() for tag in site.tags if tag.name}
        self._waiting: List[Tuple[float, bytes, int, List[float]]] = []
        self._newest_s = -math.inf  # of the reports that have been located
        self._late_count = 0

    def __enter__(self) -> "Locator":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def close(self) -> None:
        self._pipeline.close()

    def add(
        self,
        time_s: float,
        tag: str,
        anchor: str,
        rssi_dbm: Optional[float] = None,
        azimuth_deg: Optional[float] = None,
        elevation_deg: Optional[float] = None,
    ) -> None:
        """Take one report for the next `locate`. `tag` is a tag's name or id, and `anchor` an anchor's id."""
        if anchor not in self._anchor_index:
            raise UserError(f"{anchor!r}: the site has no such anchor. It has {', '.join(self._anchor_index)}.")
        try:
            time_s = float(time_s)
            measured = [math.nan if value is None else float(value) for value in (rssi_dbm, azimuth_deg, elevation_deg)]
        except (TypeError, ValueError) as error:
            raise UserError(f"{error}. Give numbers, and None for what was not measured.") from error
        if not abs(time_s) <= LATEST_S:
            raise UserError(f"time_s is {time_s}. Give the report's time in seconds, and not in milliseconds.")
        if not isinstance(tag, str):
            raise UserError(f"tag {tag!r}: give a tag's name or id as a string, which keeps its leading zeros.")
        if len(self._waiting) >= MAX_WAITING_REPORTS:
            raise UserError(f"{MAX_WAITING_REPORTS} reports are waiting, which is the limit. Call locate() more often.")
        try:
            tag_id = self._id_of_name.get(tag) or canonical_id(tag).encode()
        except ValueError as error:
            raise UserError(f"tag {tag!r}: {error}.") from error
        self._waiting.append((time_s, tag_id, self._anchor_index[anchor], measured))

    def locate(self) -> List[Position]:
        """The positions from the reports that were added since the last call, oldest first.

        Reports that span more than one window are cut into windows, so a tag may get several positions.
        """
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return []
        reports = make_reports(*zip(*sorted(waiting, key=lambda report: report[0])))
        in_time = reports.time_s > self._newest_s - MAX_AGE_S  # a later position would pass an old report off as new
        self._late_count += reports.size - int(in_time.sum())
        reports = reports.take(self._gate.admit(reports) & in_time)
        self._newest_s = float(reports.time_s.max(initial=self._newest_s))
        return [position for window in replay_positions(self._pipeline, [reports]) for position in _one_by_one(window)]

    @property
    def drops(self) -> Dict[str, int]:
        """How many reports and measurements have gone unused, by the names of `health`."""
        return {
            "stale_reports": self._late_count,
            "unlisted_reports": self._gate.unlisted_count,
            "impossible_reports": self._gate.impossible_count,
            "reports_without_slot": self._pipeline.drops.reports_without_slot,
            "reports_without_link": self._pipeline.drops.reports_without_link,
        }


def _one_by_one(positions: Positions) -> List[Position]:
    x_m, y_m = positions.place_m.T.tolist()
    vx_m_s, vy_m_s = positions.velocity_m_s.T.tolist()
    columns = (
        positions.tag,
        positions.time_s.tolist(),
        x_m,
        y_m,
        positions.covariance_m2,
        positions.accuracy_m.tolist(),
        vx_m_s,
        vy_m_s,
        positions.anchor_count.tolist(),
        positions.zone,
        positions.method,
        positions.floor,
        positions.inside.tolist(),
    )
    return [Position(*fields) for fields in zip(*columns)]
