"""What several test files share."""

import functools
import json
import subprocess
import sys

import numba
import numpy as np
from harness import BLEPOS

from blepos_edge.data.recording import join_recordings
from blepos_edge.data.recording_reader import load_recording
from blepos_edge.data.reports import make_reports
from blepos_edge.positioning.filters.dense import DenseHistory
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay_positions
from blepos_edge.positioning.window import SlottedReports
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import simulate
from blepos_edge.sources.gate import Gate


def blepos(*arguments, status=0, program=BLEPOS, **options):
    """Run the command, and check its exit status and that it showed no traceback."""
    command = [*program, *map(str, arguments)]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8", timeout=600, **options
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout[-2000:] + done.stderr
    return done


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def simulated(site, seconds, tags=1, seed=0, **options):
    return join_recordings(list(simulate(Room(site), seconds, tags, seed=seed, **options)))


def positions_of(site, recording, model=None):
    return list(replay_positions(Pipeline(site, model), Gate(site).passed([recording])))


def one_at_a_time(times_s, measured):
    """Windows of one report each, from one tag and one anchor."""
    history = DenseHistory(1, 1)
    for time_s, row in zip(times_s, measured):
        yield history.add(SlottedReports.of(make_reports([time_s], b"", 0, [row]), np.zeros(1, np.int64)))


def record(run, *arguments, **options):
    return blepos("record", run.site.path, "--out", run.folder / "survey.csv", *arguments, **options)


def survey_of(run, name="survey.csv"):
    return load_recording(run.folder / name, run.site.names)


def patched(*lines):
    """The command, with some Python run first."""
    return [sys.executable, "-c", "\n".join(["import sys, time", *lines, "import blepos_edge.__main__"])]


@functools.lru_cache(None)
def outer(inner_kernel):
    """An inner kernel as one that Python may call."""
    return numba.njit(error_model="numpy")(inner_kernel.py_func)
