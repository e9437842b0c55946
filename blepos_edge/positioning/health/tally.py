"""A tally of the scores for some faults, by the spots at which tags were sighted.

A reflection or a shadow belongs to a spot, and lasts as long as a tag stays there. A fault shows at every spot. So a
spot has one vote, however long tags are seen at it and however many they are.
"""

from typing import Optional, Tuple

import numpy as np

MOST_SPOTS = 24  # the one that was seen longest ago makes way

# These are tuned. benchmarks/knocks.py shows what they find, and their false alarms.
SPOT_MEMORY = 16  # sightings
RECENT_MEMORY = 8
MOST_BITS = 3.0  # One spot's vote, so that one wild spot never decides.
NEUTRAL_BITS = 0.5  # A vote from 0 up to this neither accuses nor clears.
CLEARING_FACTOR = 3.0  # How much more a vote against a fault counts, since a true one has next to none.


class Tally:
    """needed: for each fault, the weight of votes that accuses."""

    def __init__(self, needed: np.ndarray) -> None:
        fault_count = len(needed)
        self._needed = needed
        self._spots_m = np.full((MOST_SPOTS, 3), np.inf)
        self._seen_s = np.full(MOST_SPOTS, -np.inf)
        self._votes = np.zeros((MOST_SPOTS, fault_count))
        self._counts = np.zeros((MOST_SPOTS, fault_count))  # of sightings behind each vote
        self.recent = np.zeros(fault_count)  # the mean score of the last few sightings, wherever they were

    def add(self, now_s: float, spot_m: np.ndarray, reach_m: float, scores: np.ndarray, voting: np.ndarray) -> None:
        """spot_m: x, y and z. Within `reach_m` of an earlier spot, it is that one. voting: a mask of the faults."""
        known = scores == scores
        scores = np.where(known, scores, 0)
        self.recent += known * (scores.clip(-MOST_BITS, None) - self.recent) / RECENT_MEMORY
        scores = scores.clip(-MOST_BITS, MOST_BITS)
        voting = voting & known
        if not voting.any():
            return
        distances_m2 = ((self._spots_m - spot_m) ** 2).sum(axis=1)
        spot = distances_m2.argmin()
        if distances_m2[spot] > reach_m**2:
            spot = self._seen_s.argmin()
            self._spots_m[spot] = spot_m
            self._votes[spot] = 0
            self._counts[spot] = 0
        self._seen_s[spot] = now_s
        counts = self._counts[spot] = np.minimum(self._counts[spot] + voting, SPOT_MEMORY)
        self._votes[spot] += voting * (scores - self._votes[spot]) / np.maximum(counts, 1)

    def weights(self) -> np.ndarray:
        """For each fault, the sum over spots of how far their votes are from neutral. One sighting is half a vote."""
        weights = np.maximum(self._votes - NEUTRAL_BITS, 0) + CLEARING_FACTOR * np.minimum(self._votes, 0)
        return (weights * np.minimum(self._counts / 2, 1)).sum(axis=0)

    def accusation(self) -> Optional[Tuple[float, int]]:
        """Of the faults that have enough weight and that recent sightings bear out: the most weight, and the best."""
        weights = self.weights()
        accused = (weights > self._needed) & (self.recent > 0)
        return (weights[accused].max(), int((accused * self.recent).argmax())) if accused.any() else None
