"""Recording at a spot, along a path or over a grid, with the user at the keyboard."""

import math
import os
import select
import sys
import time
from typing import Callable, List, Optional, Sequence

import numpy as np

from blepos_edge.receivers.hub import Hub
from blepos_edge.recorder.file import GrowingRecording
from blepos_edge.recording import Recording
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid
from blepos_edge.site.outline import depths_m

TICK_S, FLUSH_S = 0.05, 0.5
WALL_CLEARANCE_M = 0.2  # no spot is proposed nearer to the outline
DONE_SHARE = 0.7  # of a spot's seconds that an earlier run must have, for it not to be proposed again


class Stopped(Exception):
    """The user ended the recording."""


def grid_spots(site: Site, spacing_m: float) -> List[np.ndarray]:
    """Spots all over the floor, in rows that go back and forth."""
    grid = Grid.over(site.outline_m, spacing_m)
    spots_m = grid.centres_m().reshape(grid.shape + (2,)).round(2)
    spots_m[1::2] = spots_m[1::2, ::-1].copy()
    spots_m = spots_m.reshape(-1, 2)
    return list(spots_m[depths_m(site.outline_m, spots_m) >= WALL_CLEARANCE_M])


def show(place_m: np.ndarray) -> str:
    return f"{place_m[0]:.10g},{place_m[1]:.10g}"


class Session:
    """Writes every listed tag's reports, with the truth for `tag_id` alone."""

    def __init__(self, site: Site, hub: Hub, file: GrowingRecording, tag_id: Optional[bytes]) -> None:
        self._site, self._hub, self._file, self._tag_id = site, hub, file, tag_id
        self.counts = np.zeros(len(site.anchors), int)  # of the tag's reports, or of all if there is no tag
        self._stopping, self._typed = False, b""
        self._flush_s = self._show_s = 0.0
        self._on_terminal = sys.stderr.isatty()

    def stop(self, *_: object) -> None:
        """Safe in a signal handler."""
        self._stopping = True

    def say(self, text: str) -> None:
        print("\r\033[K" * self._on_terminal + text, file=sys.stderr, flush=True)

    def stay(self, seconds: float, place_m: Optional[np.ndarray] = None) -> None:
        end_s = time.monotonic() + seconds
        self._record(lambda: time.monotonic() >= end_s, place_m)

    def walk(self, waypoints_m: Sequence[np.ndarray]) -> None:
        """The truth of each leg is interpolated between the moments at which Enter was pressed."""
        self._ask(f"Hold the tag at {show(waypoints_m[0])}. Press Enter as you set off, and walk at an even pace.")
        for index, (start_m, end_m) in enumerate(zip(waypoints_m, waypoints_m[1:])):
            self._file.mark()
            start_s = time.monotonic()
            try:
                self._ask(f"Walk straight to {show(end_m)} ({index + 2} of {len(waypoints_m)}), and press Enter there.")
            except Stopped:
                self.say(f"To walk the rest, record again with --path {' '.join(map(show, waypoints_m[index:]))}")
                raise
            self._finish_leg(np.array([start_m, end_m]), [start_s, time.monotonic()])

    def tour(self, spots_m: Sequence[np.ndarray], seconds: float) -> None:
        """Lead the user to each spot that the file does not have yet."""
        left_m = [spot_m for spot_m in spots_m if self._seconds_at(spot_m) < DONE_SHARE * seconds]
        self.say(f"{len(left_m)} of {len(spots_m)} spots are left, for {seconds:g} s each.")
        for number, spot_m in enumerate(left_m, 1):
            answer = self._ask(
                f"Spot {number} of {len(left_m)}: put the tag at {show(spot_m)}. Enter records, s skips, q ends."
            )
            if answer != "s":
                before = self.counts.sum()
                self.stay(seconds, spot_m)
                if self.counts.sum() == before:
                    self.say("No receiver heard the tag there. The next run will propose this spot again.")

    def _seconds_at(self, spot_m: np.ndarray) -> float:
        earlier = self._file.earlier
        if not earlier:
            return 0.0
        there = (earlier.reports.tag == self._tag_id) & (
            np.nan_to_num(abs(earlier.truth_m - spot_m), nan=1) < 0.01
        ).all(axis=1)
        steps_s = np.diff(earlier.reports.time_s[there])
        return float(steps_s[steps_s < 5].sum())

    def _finish_leg(self, ends_m: np.ndarray, ends_s: List[float]) -> None:
        def truth_of(leg: Recording) -> np.ndarray:
            truth_m = np.column_stack([np.interp(leg.reports.time_s, ends_s, axis_m) for axis_m in ends_m.T])
            return np.where((leg.reports.tag == self._tag_id)[:, None], truth_m, np.nan)

        self._file.revise(truth_of)

    def _ask(self, prompt: str) -> str:
        """Record without the truth until the user ends a line, and return it."""
        self.say(prompt)
        self._record(self._line_is_typed, None)
        line, _, self._typed = self._typed.partition(b"\n")
        answer = line.decode(errors="replace").strip().lower()
        if answer == "q":
            raise Stopped
        return answer

    def _line_is_typed(self) -> bool:
        if b"\n" not in self._typed and select.select([0], [], [], 0)[0]:
            more = os.read(0, 1000)
            self._typed, self._stopping = self._typed[-1000:] + more, self._stopping or not more
        return b"\n" in self._typed

    def _record(self, done: Callable[[], bool], place_m: Optional[np.ndarray]) -> None:
        while not done():
            if self._stopping:
                raise Stopped
            time.sleep(TICK_S)
            reports = self._hub.collect()
            own = reports.tag == self._tag_id if self._tag_id else np.ones(reports.size, bool)
            self._file.add(
                Recording(reports, np.where(own[:, None], [math.nan] * 2 if place_m is None else place_m, np.nan))
            )
            self.counts += np.bincount(reports.anchor[own], minlength=len(self.counts))
            now_s = time.monotonic()
            if now_s >= self._flush_s:
                self._flush_s = now_s + FLUSH_S
                self._file.flush()
            if now_s >= self._show_s:
                self._show_s = now_s + (FLUSH_S if self._on_terminal else 5.0)
                self._show_counts()

    def describe_counts(self) -> str:
        return "  ".join(f"{anchor_id} {count}" for anchor_id, count in zip(self._site.anchor_ids, self.counts))

    def _show_counts(self) -> None:
        if self._on_terminal:
            line = self.describe_counts()[: (os.get_terminal_size(2).columns or 80) - 4]
            print(f"\r\033[K{line} ", end="", file=sys.stderr, flush=True)
        elif self.counts.any():
            self.say(self.describe_counts())
