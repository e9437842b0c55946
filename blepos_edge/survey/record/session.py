"""Recording at a spot, in a zone, along a path or on a tour, with the user at the keyboard."""

import contextlib
import math
import os
import sys
import time
from typing import Callable, Iterator, List, Optional, Sequence, Tuple

import numpy as np

from blepos_edge.data.recording import Recording
from blepos_edge.site import Site, Tag
from blepos_edge.survey.record.keyboard import Keyboard
from blepos_edge.survey.record.recorder import TICK_S, Recorder
from blepos_edge.survey.record.truth import DONE_SHARE, Truth, heard_for_s, show
from blepos_edge.survey.record.writer import Mark

SHOW_S, LOG_S = 0.5, 5.0  # how often the counts are shown on a terminal, and elsewhere
SPEED_MARGIN = 3.0  # a leg at more than this times the tag's max_speed_m_s was not walked
BOUNCE_S = 0.3  # an Enter this soon after the last answer is a doubled one
LAST_CHANCE_S = 4.0  # to redo the last spot or leg, before the recording ends
REDO, SKIP, QUIT = "r", "s", "q"


class Stopped(Exception):
    """The user ended the recording."""


class Session:
    """Writes every listed tag's reports, with the truth for `tag_id` alone."""

    def __init__(self, site: Site, recorder: Recorder, tag_id: bytes) -> None:
        self._site = site
        self._recorder = recorder
        self._writer = recorder.writer
        self._tag_id = tag_id
        self._between = Truth()  # what is known while the user is asked, or walks
        self.counts = np.zeros(len(site.anchors), int)  # of the tag's reports, or of all if there is no tag
        self._keyboard = Keyboard()
        self._stopping = False
        self._show_s = 0.0
        self._on_terminal = sys.stderr.isatty()

    def stop(self, *_: object) -> None:
        """Safe in a signal handler."""
        self._stopping = True

    def say(self, text: str) -> None:
        print("\r\033[K" * self._on_terminal + text, file=sys.stderr, flush=True)

    def stay(self, seconds: float, truth: Truth) -> None:
        end_s = time.monotonic() + seconds
        self._record(lambda: time.monotonic() >= end_s, truth)

    def finish(self) -> None:
        self._count(self._recorder.finish())

    def walk(self, floor: int, waypoints_m: Sequence[np.ndarray]) -> None:
        """The truth of each leg is interpolated between the moments at which Enter was pressed."""
        self._between = Truth(floor)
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

    def tour(self, piece: str, stops: Sequence[Truth], seconds: float) -> None:
        """Lead the user to each stop that the file does not have yet. piece: what one is called, such as "spot"."""
        left = [stop for stop in stops if self._seconds_at(stop) < DONE_SHARE * seconds]
        self.say(f"{len(left)} of {len(stops)} {piece}s are left, for {seconds:g} s each.")
        marks: List[Mark] = []  # where each stop that was recorded or skipped begins in the file
        answer = ""
        while left:
            number = len(marks)
            if number < len(left):
                choices = "Enter records, s skips, " + (f"r redoes the last {piece}, " if marks else "") + "q ends."
                prompt = f"{piece.title()} {number + 1} of {len(left)}: {self._task_at(left[number])}. {choices}"
                answer = self._ask(prompt, SKIP, REDO, may_bounce=bool(answer))
            elif self._wants_last_redone(piece):
                answer = REDO
            else:
                return
            if answer != REDO:
                marks.append(self._writer.mark())
            elif marks:
                self._writer.erase_truth(marks.pop(), self._tag_id)
            if not answer:
                before = self.counts.sum()
                self.stay(seconds, left[number])
                if self.counts.sum() == before:
                    self.say(f"No receiver heard the tag there. The next run will propose this {piece} again.")

    def _task_at(self, stop: Truth) -> str:
        return f"{'carry the tag about' if stop.place_m is None else 'put the tag'} {stop.describe(self._site)}"

    def _seconds_at(self, stop: Truth) -> float:
        earlier = self._writer.file.earlier
        if not earlier:
            return 0.0
        return heard_for_s(earlier.reports.time_s[stop.rows_in(earlier) & (earlier.reports.tag == self._tag_id)])

    def _wants_last_redone(self, piece: str) -> bool:
        prompt = f"That was the last {piece}. To redo it, press r and Enter within {LAST_CHANCE_S:g} s."
        return self._ask(prompt, REDO, limit_s=LAST_CHANCE_S) == REDO

    def _ask(self, prompt: str, *letters: str, may_bounce: bool = False, limit_s: float = math.inf) -> str:
        """Record without the truth until the user answers with Enter alone or with one of the letters.

        may_bounce: the last answer has only just been given, so a doubled Enter could still arrive.
        limit_s: after this long, the answer is empty.
        """
        if may_bounce:
            self.stay(BOUNCE_S, self._between)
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

        self._record(answered, self._between)
        return "".join(answers)

    def _record(self, done: Callable[[], bool], truth: Truth) -> None:
        self._recorder.hold(self._tag_id, truth)
        while not done():
            if self._stopping:
                raise Stopped
            time.sleep(TICK_S)
            self._count(self._recorder.tick())
            now_s = time.monotonic()
            if now_s >= self._show_s:
                self._show_s = now_s + (SHOW_S if self._on_terminal else LOG_S)
                self._show_counts()

    def _count(self, rows: Recording) -> None:
        anchor = rows.reports.anchor[rows.reports.tag == self._tag_id] if self._tag_id else rows.reports.anchor
        self.counts += np.bincount(anchor, minlength=len(self.counts))

    def describe_counts(self) -> str:
        return "  ".join(f"{anchor_id} {count}" for anchor_id, count in zip(self._site.anchor_ids, self.counts))

    def _show_counts(self) -> None:
        if self._on_terminal:
            line = self.describe_counts()[: (os.get_terminal_size(2).columns or 80) - 4]
            print(f"\r\033[K{line} ", end="", file=sys.stderr, flush=True)
        elif self.counts.any():
            self.say(self.describe_counts())
