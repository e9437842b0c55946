"""`blepos record`, with simulated boards on pseudo-terminals and somebody at the keyboard."""

import gzip
import json
import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness import BLEPOS
from house import HOUSE
from live import FORKLIFT, exact
from support import blepos, patched, record, survey_of

from blepos_edge.data.recording_format import HEADER

SLOW_DISK = ("import os", "fsync = os.fsync", "os.fsync = lambda fd: time.sleep(1.5) or fsync(fd)")


def start_recording(run, *arguments, name="survey.csv", program=BLEPOS, stdin=subprocess.PIPE):
    command = [*program, "record", str(run.site.path), "--out", str(run.folder / name), "--tag", "forklift", *arguments]
    process = subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0)
    run.stack.callback(process.kill)
    return process


def answer(process, prompt, typed, after_s=0.0):
    while prompt not in process.stderr.readline().decode():
        assert process.poll() is None
    time.sleep(after_s)
    process.stdin.write(typed.encode())


@pytest.mark.parametrize("name", ["survey.csv", "survey.csv.gz"])
def test_a_killed_recording_keeps_its_rows_and_is_continued_after_a_gap(live, name):
    run = live().stream()
    run.places_m.update({b"c00000000002": (5, 5), b"dead0000beef": (6, 6)})
    process = start_recording(run, "--at", "-0.5,2", name=name)
    answer(process, "Recording into", "", after_s=3)
    process.kill()
    process.wait()
    first = survey_of(run, name)
    assert np.ptp(first.reports.time_s) > 1.9
    killed_s = time.time()
    (run.folder / name).write_bytes((run.folder / name).read_bytes()[:-30])  # as after a power cut
    assert start_recording(run, "--at", "4,1", "--seconds", "1", name=name).wait(120) == 0
    (time_s, tag, *_), truth_m, *_ = survey_of(run, name)
    assert set(tag) == {FORKLIFT, b"c00000000002"} and np.isnan(truth_m[tag != FORKLIFT]).all()
    earlier = time_s < killed_s
    assert (truth_m[(tag == FORKLIFT) & earlier] == [-0.5, 2]).all() and earlier.sum() > first.reports.size - 100
    assert (truth_m[(tag == FORKLIFT) & ~earlier] == [4, 1]).all() and 0.7 < np.ptp(time_s[~earlier]) < 1.5


def test_a_path_gets_its_truth_from_the_presses_of_enter(live):
    run = live().stream()
    process = start_recording(run, "--path", "1,1", "5,1", "5,4", "1,4")
    answer(process, "Hold the tag at 1,1", "\n", 0.5)
    answer(process, "to 5,1", "\n", 2)
    answer(process, "to 5,4", "\n", 1)
    answer(process, "to 1,4", "", 0.7)
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == 0 and b"--path 5,4 1,4" in process.stderr.read()
    reports, truth_m, *_ = survey_of(run)
    known = ~np.isnan(truth_m[:, 0])
    assert not known[0] and not known[-1] and (np.diff(reports.time_s) >= 0).all()
    np.testing.assert_allclose(truth_m[known][[0, -1]], [[1, 1], [5, 4]], atol=0.6)
    first_leg = known & (truth_m[:, 1] == 1)
    assert np.polyfit(reports.time_s[first_leg], truth_m[first_leg, 0], 1)[0] == pytest.approx(2, rel=0.2)


def test_a_grid_is_resumed_at_the_spots_that_are_left(live):
    run = live().stream()
    grid = ["--tag", "forklift", "--grid", 5, "--seconds", 1]
    assert "6 of 6 spots are left" in record(run, *grid, input="\ns\n\nq\n").stderr
    done = record(run, *grid, input="\n")
    assert "4 of 6 spots are left" in done.stderr and "Spot 1 of 4: put the tag at 1,6.5" in done.stderr
    truth_m = survey_of(run).truth_m
    assert np.unique(truth_m[~np.isnan(truth_m[:, 0])], axis=0).tolist() == [[1, 1.5], [1, 6.5], [6, 6.5]]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("--at 1,2", "say with --tag"),
        ("--tag nobody --at 1,2", "does not list it"),
        ("--tag forklift --at 1,5,2,5", "with decimal points"),
        ("--tag forklift --at 150,200", "outside the outline"),
        ("--tag forklift --zone attic", "has no such zone. It has dock, shelves"),
        ("--tag forklift --at 1,2 --seconds 0.5", "no receiver heard forklift"),
    ],
)
def test_record_explains_a_mistake(live, arguments, message):
    assert message in record(live(), *arguments.split(), status=2).stderr


def test_record_leaves_a_file_that_is_not_its_own_alone(live):
    run = live()
    (run.folder / "survey.csv").write_text(HEADER.replace(",", ";"))
    assert "cannot be continued" in record(run, "--seconds", 1, status=2).stderr
    assert (run.folder / "survey.csv").read_text() == HEADER.replace(",", ";")


@pytest.mark.parametrize("room", [1_000_000, 20], ids=["enough memory", "too little"])
def test_a_slow_disk_loses_no_row_or_says_how_many(live, room):
    run = live()
    program = patched(*SLOW_DISK, "from blepos_edge.survey.record import writer", f"writer.MAX_WAITING_ROWS = {room}")
    process = start_recording(run, "--at", "3,2", program=program)
    answer(process, "Recording into", "")
    run.rig.play(run.rig.script(exact(run.site, np.arange(0, 4, 0.08), (3, 2)).reports))
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    status, told, reports = process.wait(30), process.stderr.read().decode(), survey_of(run).reports
    if room > 200:
        assert (status, reports.size) == (0, 200) and "dropped" not in told and np.ptp(reports.time_s) < 4.5
    else:
        assert status == 1 and f"dropped: {200 - reports.size} rows that the disk was too slow for" in told


def test_what_a_freeze_leaves_of_unknown_age_is_reported(live):
    run = live().stream()
    process = start_recording(run, "--at", "3,2", "--seconds", "3")
    answer(process, "Recording into", "", after_s=0.3)
    process.send_signal(signal.SIGSTOP)
    time.sleep(1)
    process.send_signal(signal.SIGCONT)
    assert b"reports of unknown age" in process.stderr.read()


def spots_of(run, name="survey.csv"):
    truth_m = survey_of(run, name).truth_m
    return np.unique(truth_m[~np.isnan(truth_m[:, 0])], axis=0).tolist()


@pytest.mark.parametrize("on_terminal", [True, False], ids=["terminal", "pipe"])
def test_a_doubled_enter_does_not_record_the_next_spot(live, on_terminal):
    run = live().stream()
    keys, stdin = pty.openpty() if on_terminal else os.pipe()[::-1]
    process = start_recording(run, "--grid", "5", "--seconds", "1", stdin=stdin)
    with open(keys, "wb", 0) as process.stdin:
        answer(process, "Spot 1 of 6", "\n\n")
        time.sleep(0.4)
        process.stdin.write(b"\n")  # while it records
        answer(process, "Spot 2 of 6", "s\n\n", after_s=1.5)
        answer(process, "Spot 3 of 6", "q\n", after_s=1.5)
        assert process.wait(10) == 0
    os.close(stdin)
    assert spots_of(run) == [[1, 1.5]]


@pytest.mark.parametrize("name", ["survey.csv", "survey.csv.gz"])
def test_the_last_spot_can_be_redone(live, name):
    run = live().stream()
    run.places_m[b"c00000000002"] = (5, 5)
    process = start_recording(run, "--grid", "7", "--seconds", "1", name=name)
    answer(process, "Spot 1 of 4", "\n")
    answer(process, "Spot 2 of 4", "\n")
    answer(process, "Spot 3 of 4", "r\n")
    answer(process, "Spot 2 of 4", "s\n")
    answer(process, "Spot 3 of 4", "s\n")
    answer(process, "Spot 4 of 4", "\n")
    answer(process, "That was the last spot", "r\n")
    answer(process, "Spot 4 of 4", "q\n")
    assert process.wait(10) == 0 and spots_of(run, name) == [[2.5, 0.5]]
    assert f"Added {survey_of(run, name).reports.size} rows".encode() in process.stdout.read()


def test_an_impossibly_fast_leg_gets_no_truth_and_a_leg_can_be_redone(live):
    run = live().stream()
    process = start_recording(run, "--path", "1,1", "11,1", "11,3")
    answer(process, "Hold the tag at 1,1", "\n")
    answer(process, "to 11,1", "\n", 0.2)
    answer(process, "10.0 m in 0.", "\n", 2.3)
    answer(process, "to 11,3", "\n", 0.6)
    answer(process, "That was the last leg", "r\n")
    answer(process, "Hold the tag at 11,1", "\n")
    answer(process, "to 11,3", "\n", 2)
    answer(process, "That was the last leg", "\n")
    assert process.wait(10) == 0
    reports, truth_m, *_ = survey_of(run)
    legs_s = [np.ptp(reports.time_s[rows]) for rows in (truth_m[:, 1] == 1, truth_m[:, 1] > 1)]
    assert legs_s[0] > 2.2 and 1.7 < legs_s[1] < 2.7


def test_a_recording_that_an_editor_replaces_goes_on_under_another_name(live):
    run = live().stream()
    process = start_recording(run, "--at", "3,2")
    answer(process, "Recording into", "", after_s=1)
    subprocess.run(["sed", "-i", "2d", str(run.folder / "survey.csv")], check=True)
    answer(process, "goes on in", "", after_s=1)
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == 0
    assert f"Added {survey_of(run, 'survey-rescued-1.csv').reports.size} rows".encode() in process.stdout.read()


@pytest.mark.parametrize("ending, kept", [("4.75", True), ("4.", False)], ids=["no newline", "cut in its last cell"])
def test_a_recording_is_continued_after_its_last_whole_row(live, ending, kept):
    run = live().stream()
    row = "{},c00000000001,west,-60,,,2.5,"
    (run.folder / "survey.csv").write_text(f"{HEADER}\n{row.format(0)}4.75\n{row.format(1)}{ending}")
    told = record(run, "--seconds", 0.5).stderr
    assert survey_of(run).truth_m[:2, 1].tolist().count(4.75) == 1 + kept and ("cut off" in told) != kept
    assert spots_of(run) == [[2.5, 4.75]]


@pytest.mark.parametrize("name", ["survey.csv", "survey.csv.gz"])
def test_a_released_recording_is_continued_in_unix_time_and_by_zone(live, name):
    odd = 'the "dock", north'
    run = live(zone=[{"name": odd, "outline_m": [[0, 0], [4, 0], [4, 4], [0, 4]]}]).stream()
    released = (Path(__file__).parent / "released/0.1.0/walk.csv.gz").read_bytes()
    (run.folder / name).write_bytes(released if name.endswith(".gz") else gzip.decompress(released))
    old = survey_of(run, name)
    start_s = time.time()
    assert start_recording(run, "--zone", odd, "--seconds", "0.7", name=name).wait(120) == 0
    whole = survey_of(run, name)
    kept, new = whole.take(slice(old.reports.size)), whole.take(slice(old.reports.size, None))
    np.testing.assert_equal(kept, old)
    assert start_s < new.reports.time_s[0] < new.reports.time_s[-1] < time.time()
    assert (new.true_zone == 0).mean() > 0.7 and not new.has_place.any()
    result = json.loads(blepos("evaluate", run.site.path, run.folder / name, "--json").stdout)
    assert result["coverage"] == 1 and result["mean_m"] < 0.6


def test_a_file_that_ends_in_the_future_is_continued_after_its_end(live):
    run = live().stream()
    (run.folder / "survey.csv").write_text(f"{HEADER},zone\n9000000000,c00000000001,west,-60,,,,,dock\n")
    assert "ends later than the clock" in record(run, "--seconds", 0.5).stderr
    survey = survey_of(run)
    assert 59 < survey.reports.time_s[1] - 9e9 < 62 and survey.true_zone.tolist()[:2] == [0, -1]


def test_a_tour_of_the_rooms_has_their_floors_and_is_resumed(live, tmp_path):
    (tmp_path / "house.toml").write_text(HOUSE + '[[tag]]\nid = "c00000000001"\nname = "forklift"\n')
    run = live(tmp_path / "house.toml").stream()
    tour = ["--rooms", "--floor", "upper", "--seconds", 1]
    assert "Room 1 of 3: carry the tag about in bedroom" in record(run, *tour, input="\n\nr\ns\nq\n").stderr
    assert "Room 1 of 2: carry the tag about in landing" in record(run, *tour, input="q\n").stderr
    survey = survey_of(run)
    assert set(survey.true_zone) == {-1, 3} and set(survey.true_floor[survey.has_truth]) == {1}
