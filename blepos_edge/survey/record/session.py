"""Recording at a spot, along a path or over a grid, with the user at the keyboard."""

import contextlib
import math
import os
import sys
import time
from typing import Callable, Iterator, List, Optional, Sequence, Tuple

import numpy as np

from blepos_edge.data.recording import UNKNOWN, Recording
from blepos_edge.site import Site, Tag
from blepos_edge.site.grid import Grid
from blepos_edge.site.outline import depths_m
from blepos_edge.sources.hub import Hub
from blepos_edge.survey.record.keyboard import Keyboard
from blepos_edge.survey.record.writer import Mark, Writer

TICK_S, FLUSH_S = 0.05, 0.5
WALL_CLEARANCE_M = 0.2  # no spot is proposed nearer to the outline
DONE_SHARE = 0.7  # of a spot's seconds that an earlier run must have, for it not to be proposed again
SPEED_MARGIN = 3.0  # a leg at more than this times the tag's max_speed_m_s was not walked
BOUNCE_S = 0.3  # an Enter this soon after the last answer is a doubled one
LAST_CHANCE_S = 4.0  # to redo the last spot or leg, before the recording ends
REDO, SKIP, QUIT = "r", "s", "q"


class Stopped(Exception):
    """The user ended the recording."""


def grid_spots(outline_m: np.ndarray, spacing_m: float) -> List[np.ndarray]:
    """Spots all over the floor, in rows that go back and forth."""
    grid = Grid.over(outline_m, spacing_m)
    spots_m = grid.centres_m().reshape(grid.shape + (2,)).round(2)
    spots_m[1::2] = spots_m[1::2, ::-1].copy()
    spots_m = spots_m.reshape(-1, 2)
    return list(spots_m[depths_m(outline_m, spots_m) >= WALL_CLEARANCE_M])


def show(place_m: np.ndarray) -> str:
    return f"{place_m[0]:.10g},{place_m[1]:.10g}"


class Session:
    """Writes every listed tag's reports, with the truth for `tag_id` alone."""

    def __init__(self, site: Site, hub: Hub, writer: Writer, tag_id: bytes, floor: int) -> None:
        self._floor = floor
        self._site, self._hub, self._writer, self._tag_id = site, hub, writer, tag_id
        self.counts = np.zeros(len(site.anchors), int)  # of the tag's reports, or of all if there is no tag
        self._keyboard = Keyboard()
        self._stopping = False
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
        marks: List[Mark] = []  # where each finished leg begins in the file
        self._set_off(waypoints_m, 0, may_bounce=False)
        while True:
            if len(marks) < len(waypoints_m) - 1:
                mark, back = self._walk_leg(waypoints_m, len(marks))
            elif self._wants_last_redone("leg"):
                mark, back = None, 1
            else:
                return
            if mark:
                marks.append(mark)
                continue
            if back:
                self._writer.erase_truth(marks.pop(), self._tag_id)
            self._set_off(waypoints_m, len(marks), may_bounce=True)

    def _set_off(self, waypoints_m: Sequence[np.ndarray], leg: int, may_bounce: bool) -> None:
        with self._telling_the_rest(waypoints_m[leg:]):
            prompt = f"Hold the tag at {show(waypoints_m[leg])}. Press Enter as you set off, and walk at an even pace."
            self._ask(prompt, may_bounce=may_bounce)

    @contextlib.contextmanager
    def _telling_the_rest(self, rest_m: Sequence[np.ndarray]) -> Iterator[None]:
        try:
            yield
        except Stopped:
            self.say(f"To walk the rest, record again with --path {' '.join(map(show, rest_m))}")
            raise

    def _walk_leg(self, waypoints_m: Sequence[np.ndarray], leg: int) -> Tuple[Optional[Mark], int]:
        """The leg's mark, once it is walked. Or none, and how many finished legs the user wants to go back."""
        ends_m = np.array(waypoints_m[leg : leg + 2])
        length_m = float(np.linalg.norm(ends_m[1] - ends_m[0]))
        fastest_m_s = SPEED_MARGIN * (self._site.tags.find(self._tag_id) or Tag("")).max_speed_m_s
        mark, start_s = self._writer.mark(), time.monotonic()
        back = min(leg, 1)
        while True:
            goal = f"{show(ends_m[1])} ({leg + 2} of {len(waypoints_m)})"
            redo = f"r and Enter starts again from {show(waypoints_m[leg - back])}."
            with self._telling_the_rest(waypoints_m[leg:]):
                if self._ask(f"Walk straight to {goal}, and press Enter there. {redo}", REDO) == REDO:
                    return None, back
            end_s = time.monotonic()
            if end_s - start_s >= max(length_m / fastest_m_s, BOUNCE_S):
                self._writer.set_truth(mark, self._tag_id, [start_s, end_s], ends_m)
                return mark, 0
            self.say(
                f"That Enter is ignored: {length_m:.1f} m in {end_s - start_s:.1f} s is too fast for the tag's "
                "max_speed_m_s. If it was a slip, walk on."
            )
            back = 0

    def tour(self, spots_m: Sequence[np.ndarray], seconds: float) -> None:
        """Lead the user to each spot that the file does not have yet."""
        left_m = [spot_m for spot_m in spots_m if self._seconds_at(spot_m) < DONE_SHARE * seconds]
        self.say(f"{len(left_m)} of {len(spots_m)} spots are left, for {seconds:g} s each.")
        marks: List[Mark] = []  # where each spot that was recorded or skipped begins in the file
        answer = ""
        while left_m:
            number = len(marks)
            if number < len(left_m):
                choices = "Enter records, s skips, " + ("r redoes the last spot, " if marks else "") + "q ends."
                prompt = f"Spot {number + 1} of {len(left_m)}: put the tag at {show(left_m[number])}. {choices}"
                answer = self._ask(prompt, SKIP, REDO, may_bounce=bool(answer))
            elif self._wants_last_redone("spot"):
                answer = REDO
            else:
                return
            if answer != REDO:
                marks.append(self._writer.mark())
            elif marks:
                self._writer.erase_truth(marks.pop(), self._tag_id)
            if not answer:
                before = self.counts.sum()
                self.stay(seconds, left_m[number])
                if self.counts.sum() == before:
                    self.say("No receiver heard the tag there. The next run will propose this spot again.")

    def _seconds_at(self, spot_m: np.ndarray) -> float:
        earlier = self._writer.file.earlier
        if not earlier:
            return 0.0
        there = (np.nan_to_num(abs(earlier.truth_m - spot_m), nan=1) < 0.01).all(axis=1)
        there &= (earlier.reports.tag == self._tag_id) & (earlier.true_floor == self._floor)
        steps_s = np.diff(earlier.reports.time_s[there])
        return float(steps_s[steps_s < 5].sum())

    def _wants_last_redone(self, piece: str) -> bool:
        prompt = f"That was the last {piece}. To redo it, press r and Enter within {LAST_CHANCE_S:g} s."
        return self._ask(prompt, REDO, limit_s=LAST_CHANCE_S) == REDO

    def _ask(self, prompt: str, *letters: str, may_bounce: bool = False, limit_s: float = math.inf) -> str:
        """Record without the truth until the user answers with Enter alone or with one of the letters.

        may_bounce: the last answer has only just been given, so a doubled Enter could still arrive.
        limit_s: after this long, the answer is empty.
        """
        if may_bounce:
            self.stay(BOUNCE_S)
        self._keyboard.discard()
        self.say(prompt)
        end_s = time.monotonic() + limit_s
        answers: List[str] = []

        def answered() -> bool:
            line = self._keyboard.line()
            if line == QUIT or (line is None and self._keyboard.ended):
                raise Stopped
            if line is not None and line in ("", *letters):
                answers.append(line)
            elif line is not None:
                self.say(f"That is none of the choices. {prompt}")
            return bool(answers) or time.monotonic() >= end_s

        self._record(answered, None)
        return "".join(answers)

    def _record(self, done: Callable[[], bool], place_m: Optional[np.ndarray]) -> None:
        while not done():
            if self._stopping:
                raise Stopped
            time.sleep(TICK_S)
            reports = self._hub.collect()
            own = reports.tag == self._tag_id if self._tag_id else np.ones(reports.size, bool)
            truth_m = np.where(own[:, None], [math.nan] * 2 if place_m is None else place_m, np.nan)
            self._writer.add(Recording.of(reports, truth_m, floor=np.where(own, self._floor, UNKNOWN)))
            self.counts += np.bincount(reports.anchor[own], minlength=len(self.counts))
            now_s = time.monotonic()
            if now_s >= self._flush_s:
                self._flush_s = now_s + FLUSH_S
                self._writer.flush()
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
