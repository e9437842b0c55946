"""Which anchors are set aside. This samples the tags, keeps the tallies of `faults.py`'s scores, and decides.

A suspect is one anchor, or a pair whose cables may be swapped. It is set aside whole, since that is the only loss of
measurements that a model has been trained for.
"""

import logging
import math
from typing import Dict, List, Optional, Tuple

import numpy as np

from blepos_edge.base.simd import single
from blepos_edge.data.health import AnchorStatus
from blepos_edge.data.reports import RSSI
from blepos_edge.positioning.building.belief import USUAL_POWER_SD_DB, Whereabouts
from blepos_edge.positioning.handover import Handover
from blepos_edge.positioning.health import faults
from blepos_edge.positioning.health.tally import Tally
from blepos_edge.positioning.links import Links
from blepos_edge.positioning.methods.geometry import ELSEWHERE_BITS, variances
from blepos_edge.positioning.methods.posterior import MOST_POINTS, Lattice
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.tracking.tracker import Tracks
from blepos_edge.positioning.window import SlottedReports, Window
from blepos_edge.radio.calibration import Calibration
from blepos_edge.radio.obstacles import FLOOR
from blepos_edge.site import NOWHERE, Positioning, Site
from blepos_edge.site.outline import depths_m

log = logging.getLogger(__name__)

# Physical: of two anchors that disagree, either could be the wrong one. So two others must outvote each suspect.
ANCHORS_PER_SUSPECT = 3

# These are tuned. benchmarks/knocks.py shows what they find, and their false alarms.
NEEDED_WEIGHT = 5.5  # Of the votes, for an accusation.
QUIET_WEIGHT = 4.5
TILT_WEIGHT = 16.0  # Sound arrays misjudge elevation, which looks like a slight tilt to one that sees tags on one side.
SWAP_WEIGHT = 9.5  # There are many pairs, and any two anchors of unequal gain look a little swapped.
CLEARING_BITS = -0.5  # of the recent sightings
ACCUSED_SHARE = 0.25  # Of askew_after_s: how long a suspect must stay accused.
SPOT_M = 1.5  # Places are one spot within this distance, or within a share of the radius.
SPOT_RADII = 0.7
LATTICE_RADII, LATTICE_MARGIN_M = 1.5, 2.0  # How far the lattice reaches from the published place.
# A wall that the site file lacks makes a sound anchor quiet. So it is accused of that only by tags that are near it.
NEAR_RANKS = 3

# These keep the cost the same for any number of tags.
SIGHTED_ANCHORS = 8
ANCHORS_PER_SIGHTING_A_SECOND = 16
MOST_SIGHTINGS_A_SECOND = 10
MAX_PAIRS = 256  # that have a tally

Suspect = Tuple[int, ...]  # the indices of one anchor or of two

_SIDE = int(math.sqrt(MOST_POINTS))
_LATTICE = np.linspace(-1, 1, _SIDE)[np.indices((_SIDE, _SIDE)).reshape(2, -1).T]


class AnchorHealth:
    def __init__(self, site: Site, calibration: Calibration, tags: TagSlots, links: Links) -> None:
        self._site = site
        self._calibration = calibration
        self._tags = tags
        self._links = links
        self._lattice = Lattice.empty()
        self._every_anchor = np.ones(len(site.anchors), bool)
        self.trusted = self._every_anchor  # a mask; a new one whenever it changes
        self._tallies: Dict[Suspect, Tally] = {}
        self._accused: Dict[Suspect, Tuple[float, int, float]] = {}  # its weight, its fault, and since when
        self._aside: Dict[Suspect, int] = {}  # its fault
        self._haste = max(Positioning().askew_after_s / site.positioning.askew_after_s, 1.0)
        self._sighted_s = -math.inf
        self._turn = 0  # of the tags

    def exclude(self, reports: SlottedReports) -> SlottedReports:
        """The reports without those of the anchors that are set aside."""
        return reports.take(self.trusted[reports.anchor]) if self._aside else reports

    def observe(self, window: Window, believed: Whereabouts, tracks: Tracks) -> None:
        """Now and then, judge the anchors by one tag of a window."""
        now_s = float(window.time_s[0])
        rate_hz = self._haste * min(max(len(self.trusted) / ANCHORS_PER_SIGHTING_A_SECOND, 1), self._tags.used_count)
        if (
            now_s - self._sighted_s < 0.9 / min(rate_hz, MOST_SIGHTINGS_A_SECOND)
            or len(self.trusted) < ANCHORS_PER_SUSPECT
        ):
            return
        self._sighted_s = now_s
        self._turn += 1
        row = self._turn % len(window.slots)
        if believed.inside[row]:
            self._judge(now_s, *self._sight(row, window, believed, tracks))
            self._review(now_s)

    def warm_up(self, window: Window, believed: Whereabouts, tracks: Tracks) -> None:
        self._sight(0, window, believed, tracks)

    def take_over(self, earlier: "AnchorHealth", handover: Handover) -> None:
        """What spoke against an anchor stands, unless its entry has changed."""
        new_index = handover.of.anchor.tolist()
        for old_suspect, tally in earlier._tallies.items():
            suspect = tuple(sorted(new_index[anchor] for anchor in old_suspect))
            old_entries = {earlier._site.anchors[anchor] for anchor in old_suspect}
            if NOWHERE in suspect or old_entries != {self._site.anchors[anchor] for anchor in suspect}:
                continue
            self._tallies[suspect] = tally
            if old_suspect in earlier._aside:
                self._aside[suspect] = earlier._aside[old_suspect]
        self.trusted = self._every_anchor.copy()
        self.trusted[[anchor for suspect in self._aside for anchor in suspect]] = False

    def statuses(self) -> List[AnchorStatus]:
        problems = {anchor: self._problem(suspect, anchor) for suspect in self._aside for anchor in suspect}
        return [AnchorStatus(anchor.id, problems.get(index)) for index, anchor in enumerate(self._site.anchors)]

    def _sight(
        self, row: int, window: Window, believed: Whereabouts, tracks: Tracks
    ) -> Tuple[List[int], faults.Scores, np.ndarray, float]:
        """The anchors that take part, their scores, the spot and its reach."""
        calibration = self._calibration
        floor = believed.floor[row]
        height_m = self._tags.height_m[window.slots[row]]
        radius_m = tracks.accuracy_m[row]
        spot_m = calibration.places(tracks.place_m[row : row + 1], height_m, floor)[:FLOOR, 0]
        points_m = tracks.place_m[row] + _LATTICE * (LATTICE_RADII * radius_m + LATTICE_MARGIN_M)
        self._lattice.places[:] = calibration.places(points_m, height_m, floor)
        prior_bits = np.where(depths_m(self._site.floors[floor].outline_m, points_m) > 0, 0, ELSEWHERE_BITS)

        evidence = self._links.evidence(window.slots[row : row + 1], window.time_s[row : row + 1], self._every_anchor)
        by_nearness = ((calibration.rows[evidence.anchor, :FLOOR] - spot_m) ** 2).sum(axis=1).argsort()
        by_loudness = np.nan_to_num(-evidence.measured[:, RSSI], nan=np.inf).argsort()
        ranks = np.minimum(by_nearness.argsort(), 2 * by_loudness.argsort())  # a far one that is loud takes part too
        links = ranks.argsort()[:SIGHTED_ANCHORS]
        links = links[evidence.anchor[links].argsort()]
        anchors = evidence.anchor[links]
        sighting = faults.Sighting(
            anchor=anchors,
            measured=evidence.measured[links],
            variance=variances(evidence, calibration.rows)[links],
            trusted=self.trusted[anchors],
            prior_bits=prior_bits.astype(single),
            power_db=float(believed.power_db[row]),
            power_variance_db2=USUAL_POWER_SD_DB**2,
        )
        scores = faults.score(sighting, calibration.rows, calibration.obstacles, self._lattice)
        return anchors.tolist(), scores, spot_m, max(SPOT_M, SPOT_RADII * radius_m)

    def _judge(
        self, now_s: float, anchors: List[int], scores: faults.Scores, spot_m: np.ndarray, reach_m: float
    ) -> None:
        voting = np.ones(scores.faults.shape, bool)
        voting[:, faults.QUIET] = scores.rank_if_quiet < NEAR_RANKS
        news: List[Tuple[Suspect, np.ndarray, np.ndarray]] = [
            ((anchor,), scores.faults[link], voting[link]) for link, anchor in enumerate(anchors)
        ]
        for first, swaps in enumerate(scores.swaps.tolist()):
            for second in range(first + 1, len(anchors)):
                pair = (anchors[first], anchors[second])
                has_room = len(self._tallies) < len(self.trusted) + MAX_PAIRS
                if pair in self._tallies or (swaps[second] > 1 and has_room):
                    news.append((pair, scores.swaps[first, second : second + 1], voting[0, :1]))

        for suspect, own_scores, own_voting in news:
            if suspect not in self._tallies:
                self._tallies[suspect] = Tally(self._needed_weights(suspect))
            tally = self._tallies[suspect]
            tally.add(now_s, spot_m, reach_m, own_scores, own_voting)
            accusation = tally.accusation()
            if suspect in self._aside:
                if tally.recent[self._aside[suspect]] < CLEARING_BITS:
                    self._change(suspect, None)
            elif accusation and self._may_set_aside(suspect):
                self._accused[suspect] = (*accusation, self._accused.get(suspect, (now_s,))[-1])
            else:
                self._accused.pop(suspect, None)
                if len(suspect) == 2 and tally.weights()[0] < -SWAP_WEIGHT:
                    del self._tallies[suspect]

    def _needed_weights(self, suspect: Suspect) -> np.ndarray:
        if len(suspect) == 2:
            return np.array([SWAP_WEIGHT])
        upright = abs(self._calibration.anchors[suspect[0]].axes[:, 2]) > 0.7  # of each of its axes
        is_tilt = [fault.slight_about is not None and not upright[fault.slight_about] for fault in faults.FAULTS]
        needed = np.where(is_tilt, TILT_WEIGHT, NEEDED_WEIGHT)
        needed[faults.QUIET] = QUIET_WEIGHT
        return needed

    def _may_set_aside(self, suspect: Suspect) -> bool:
        """A swap may first have passed for the fault of one anchor, so pairs have a limit of their own."""
        alike = [other for other in self._aside if len(other) == len(suspect)]
        in_a_pair = any(len(other) == 2 and not set(other).isdisjoint(suspect) for other in self._aside)
        return not in_a_pair and len(alike) < len(self.trusted) // ANCHORS_PER_SUSPECT

    def _review(self, now_s: float) -> None:
        """Set aside the suspect that explains the most, once it has long been accused."""
        if not self._accused:
            return
        suspect = max(self._accused, key=self._accused.__getitem__)
        _, fault, since_s = self._accused[suspect]
        if now_s - since_s > ACCUSED_SHARE * self._site.positioning.askew_after_s:
            for anchor in suspect:
                self._aside.pop((anchor,), None)
            self._change(suspect, fault)
            self._accused.clear()  # it may have made others look bad

    def _change(self, suspect: Suspect, fault: Optional[int]) -> None:
        """Set a suspect aside for a fault, or take it back."""
        if fault is None:
            del self._aside[suspect]
        else:
            self._aside[suspect] = fault
        self.trusted = self.trusted.copy()
        self.trusted[list(suspect)] = fault is None
        for anchor in suspect:
            if fault is None:
                log.info("anchor %s: agrees with the others again", self._site.anchors[anchor].id)
            else:
                log.warning("anchor %s: %s", self._site.anchors[anchor].id, self._problem(suspect, anchor))

    def _problem(self, suspect: Suspect, anchor: int) -> str:
        if len(suspect) == 2:
            other = self._site.anchors[sum(suspect) - anchor].id
            return f"it reports what {other} should, so both are set aside. Check for swapped cables or ports"
        remedy = "Check how it hangs and what is in front of it, or run `blepos calibrate`"
        return f"{faults.FAULTS[self._aside[suspect]].finding}, so it is set aside. {remedy}"
