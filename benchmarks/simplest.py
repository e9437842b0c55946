"""The simplest ways to place a tag, which every figure of ours must beat. They give a position when we do."""

from typing import Dict, Iterator, List, Optional, Sequence, Tuple

import numpy as np
from scipy.spatial import cKDTree

from blepos_edge.data.positions import NO_POSITIONS, Positions
from blepos_edge.data.recording import Recording
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.positioning.replay import window_bounds
from blepos_edge.site import NOWHERE, Site
from blepos_edge.survey.evaluate import Scores, compare
from blepos_edge.survey.names import name_of

LOUDEST_S = 3.0
CENTROID_ANCHORS = 6
NEIGHBOURS, FINGERPRINT_S = 5, 1.0
SILENT_DBM = -105.0
SPOT_M = 0.25
USUAL_NOISE = np.array([5.0, 0.15, 0.15, 15.0])  # of RSSI, an azimuth's sine and cosine, and elevation


def trailing_means(site: Site, recording: Recording, span_s: float) -> Iterator[Tuple[np.ndarray, np.ndarray]]:
    """For each tag: the last report of each of its windows, and each anchor's means over the span before that.

    The means are (windows, anchors, 4), in the order of USUAL_NOISE; NaN for what was not measured.
    """
    reports = recording.reports
    azimuth_rad = np.radians(reports.measured[:, AZIMUTH])
    values = np.column_stack(
        [reports.measured[:, RSSI], np.sin(azimuth_rad), np.cos(azimuth_rad), reports.measured[:, ELEVATION]]
    )
    for tag_id in np.unique(reports.tag):
        own = np.flatnonzero(reports.tag == tag_id)
        bounds, _ = window_bounds(reports.time_s[own], reports.time_s[0], site.positioning.window_s)
        last = own[np.array(bounds[1:]) - 1]
        means = np.full((len(last), len(site.anchors), 4), np.nan, np.float32)
        for anchor in np.unique(reports.anchor[own]):
            rows = own[reports.anchor[own] == anchor]
            known = np.vstack([np.zeros(4), ~np.isnan(values[rows])]).cumsum(axis=0)
            sums = np.vstack([np.zeros(4), np.nan_to_num(values[rows])]).cumsum(axis=0)
            ends = rows.searchsorted(last, "right")
            starts = reports.time_s[rows].searchsorted(reports.time_s[last] - span_s, "right")
            with np.errstate(invalid="ignore"):
                means[:, anchor] = (sums[ends] - sums[starts]) / (known[ends] - known[starts])
        yield last, means


def _positions(
    site: Site, recording: Recording, rows: np.ndarray, places_m: np.ndarray, floor: np.ndarray, zone: np.ndarray
) -> Positions:
    tag_id = recording.reports.tag[rows[0]]
    zone_names: List[Optional[str]] = [*site.names.zones, None]
    return NO_POSITIONS._replace(
        tag=[name_of(site, tag_id)] * len(rows),
        time_s=recording.reports.time_s[rows],
        place_m=places_m,
        accuracy_m=np.zeros(len(rows)),
        floor=[site.floors[index].name for index in floor],
        zone=[zone_names[index] for index in zone],
    )


def loudest(site: Site, recording: Recording, span_s: float = LOUDEST_S) -> Scores:
    """The zone and floor of the loudest anchor, and the centroid of the six loudest, weighted by their power."""
    anchors_m = np.array([anchor.position_m[:2] for anchor in site.anchors])
    floors = np.array([site.floor_of(anchor) for anchor in site.anchors])
    zones = site.zones_at(anchors_m, floors)
    published = []
    for rows, means in trailing_means(site, recording, span_s):
        rssi_dbm = np.nan_to_num(means[..., RSSI].astype(float), nan=-200)
        ranked = np.argsort(-rssi_dbm, axis=1)[:, :CENTROID_ANCHORS]
        weights = 10 ** (np.take_along_axis(rssi_dbm, ranked, axis=1)[..., None] / 10)
        places_m = (weights * anchors_m[ranked]).sum(axis=1) / weights.sum(axis=1)
        published.append(_positions(site, recording, rows, places_m, floors[ranked[:, 0]], zones[ranked[:, 0]]))
    return compare(site, recording, published)


def _fingerprints(site: Site, recording: Recording) -> Iterator[Tuple[np.ndarray, np.ndarray]]:
    """An anchor that is silent has the least RSSI, and keeps the angles that it last gave."""
    for rows, means in trailing_means(site, recording, FINGERPRINT_S):
        means[..., RSSI] = np.nan_to_num(means[..., RSSI], nan=SILENT_DBM)
        newest = np.maximum.accumulate(~np.isnan(means) * np.arange(len(rows))[:, None, None], axis=0)
        yield rows, (np.nan_to_num(np.take_along_axis(means, newest, axis=0)) / USUAL_NOISE).reshape(len(rows), -1)


def nearest_neighbours(site: Site, surveys: Sequence[Recording], tests: Sequence[Recording]) -> List[Scores]:
    """The nearest few of the surveyed spots' mean fingerprints. In a survey by zones, each window is a spot."""
    spots: Dict[tuple, List[np.ndarray]] = {}
    for survey in surveys:
        for rows, prints in _fingerprints(site, survey):
            truth = survey.take(rows)
            for row in np.flatnonzero(truth.has_truth):
                place_m, labels = truth.truth_m[row], (truth.true_floor[row], truth.true_zone[row])
                key = (len(spots),) if np.isnan(place_m[0]) else (*np.rint(place_m / SPOT_M), *labels)
                spots.setdefault(key, []).append(np.concatenate([place_m, labels, prints[row]]))
    known = np.array([np.mean(members, axis=0) for members in spots.values()])
    known_m, floors, zones, tree = known[:, :2], known[:, 2].astype(int), known[:, 3].astype(int), cKDTree(known[:, 4:])
    zones = np.where(zones == NOWHERE, site.zones_at(known_m, floors), zones)

    scores = []
    for test in tests:
        published = []
        for rows, prints in _fingerprints(site, test):
            distances, nearest = tree.query(prints, NEIGHBOURS)
            weights = 1 / (distances**2 + 1e-6)
            places_m = (weights[..., None] * known_m[nearest]).sum(axis=1) / weights.sum(axis=1, keepdims=True)
            votes = (weights[:, None] * (zones[nearest][..., None] == zones[nearest][:, None])).sum(axis=2)
            winner = nearest[np.arange(len(rows)), votes.argmax(axis=1)]
            published.append(_positions(site, test, rows, places_m, floors[winner], zones[winner]))
        scores.append(compare(site, test, published))
    return scores
