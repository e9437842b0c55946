"""Recordings that read well but cannot mean what they say, and sound ones that look a little like them."""

import datetime

import numpy as np
import pytest
from support import blepos, simulated

from blepos_edge.base.errors import UserError
from blepos_edge.config.doubts import doubts
from blepos_edge.config.load import load_site
from blepos_edge.data.recording import join_recordings
from blepos_edge.data.recording_format import HEADER
from blepos_edge.site import Tag, TagList
from blepos_edge.survey.load import load_survey, stream_reports


@pytest.fixture(scope="module")
def walk(site):
    return simulated(site, 60, seed=7)


@pytest.fixture
def write(site, tmp_path):
    """Writes recordings into one file at full precision, as another program would."""

    def write_parts(*parts, time_text=repr):
        lines = [HEADER]
        for (time_s, tag, anchor, measured, _), truth_m, *_ in parts:
            numbers = np.hstack([measured, truth_m]).tolist()
            for row in zip(time_s.tolist(), tag.tolist(), anchor.tolist(), numbers):
                cells = ",".join(map(repr, row[3])).replace("nan", "")
                lines.append(f"{time_text(row[0])},{row[1].decode()},{site.anchor_ids[row[2]]},{cells}")
        (tmp_path / "walk.csv").write_text("\n".join(lines) + "\n")
        return tmp_path / "walk.csv"

    return write_parts


def timed(walk, change):
    return walk._replace(reports=walk.reports._replace(time_s=change(walk.reports.time_s)))


def in_radians(walk, rows=slice(None), columns=slice(1, 3)):
    measured = walk.reports.measured.copy()
    measured[rows, columns] = np.radians(measured[rows, columns])
    return walk._replace(reports=walk.reports._replace(measured=measured))


def without_truth(walk):
    return walk._replace(truth_m=walk.truth_m * np.nan)


MISREADINGS = {
    "look like radians": lambda walk, other: [in_radians(walk)],
    "no azimuth .* radians": lambda walk, other: [in_radians(walk, columns=1)],
    "same seconds pass again": lambda walk, other: [without_truth(walk.take(slice(400)))] * 25,
    "milliseconds. Divide": lambda walk, other: [timed(walk, lambda s: s * 1000)],
    "milliseconds, or a finer unit": lambda walk, other: [without_truth(timed(walk, lambda s: (s + 1.8e9) * 1000))],
    "a spreadsheet's days": lambda walk, other: [without_truth(timed(walk, lambda s: 46389.6 + s / 86400))],
    "goes back from .* several runs": lambda walk, other: [without_truth(walk), without_truth(other)],
    "two places at once.* several runs": lambda walk, other: [join_recordings([walk, other])],
}


@pytest.mark.parametrize("cause", list(MISREADINGS))
@pytest.mark.parametrize("read", [stream_reports, load_survey])
def test_a_misreading_is_refused_with_its_cause(site, walk, write, read, cause):
    with pytest.raises(UserError, match=cause):
        read(site, write(*MISREADINGS[cause](walk, simulated(site, 40, seed=8))))


@pytest.mark.parametrize("command", ["replay", "evaluate", "calibrate --out new.toml", "train --out new.onnx"])
def test_every_command_refuses_it(site, walk, write, tmp_path, command):
    name, *options = command.split()
    done = blepos(name, site.path, write(in_radians(walk)), *options, status=2, cwd=str(tmp_path))
    assert "radians" in done.stderr and not done.stdout and not list(tmp_path.glob("new.*"))


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda m: m * 100, "look like centimetres"),
        (lambda m: np.vstack([m[:-50], m[-50:] * 100]), "look like centimetres"),
        (lambda m: m * 1000, "look like millimetres"),
        (lambda m: m + [15, 0], "100% of the true places are outside.* same origin"),
    ],
)
def test_truth_in_another_frame_is_refused_where_it_is_used(site, walk, write, change, cause):
    path = write(walk._replace(truth_m=change(walk.truth_m)))
    with pytest.raises(UserError, match=cause):
        load_survey(site, path)
    assert sum(part.reports.size for part in stream_reports(site, path)) == walk.reports.size


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda walk: without_truth(timed(walk, lambda s: (s * 1000).round())), "it is in milliseconds"),
        (lambda walk: without_truth(timed(walk, np.floor)), "whole seconds only"),
        (lambda walk: in_radians(walk, walk.reports.anchor == 1), "no azimuth of south"),
        (lambda walk: in_radians(walk, columns=2), "no elevation of west, south"),
        (lambda walk: without_truth(in_radians(walk, columns=1)), "no azimuth of west, south"),
        (lambda walk: without_truth(timed(walk, lambda s: 46389.6 + s / 10)), "it is in a spreadsheet's days"),
        (lambda walk: walk._replace(truth_m=walk.truth_m + (walk.reports.time_s % 2 < 0.1)[:, None]), "has outliers"),
    ],
)
def test_what_a_sound_recording_could_show_too_gets_a_warning(site, walk, write, caplog, change, cause):
    assert list(stream_reports(site, write(change(walk)))) and cause in caplog.text


def sorted_by(walk, key):
    return [walk.take(np.argsort(key, kind="stable"))]


SOUND = {
    "sorted by anchor": lambda site, walk: sorted_by(walk, walk.reports.anchor),
    "sorted by RSSI": lambda site, walk: sorted_by(walk, walk.reports.measured[:, 0]),
    "sorted by anchor, and then by RSSI": lambda site, walk: sorted_by(
        walk, 1000 * walk.reports.anchor + walk.reports.measured[:, 0]
    ),
    "a parked tag with a jittery truth, heard once a minute": lambda site, walk: [
        timed(walk, lambda s: 600 * s + 0.5)._replace(
            truth_m=np.random.default_rng(0).normal(3, 0.02, walk.truth_m.shape)
        )
    ],
    "newest first": lambda site, walk: sorted_by(walk, -walk.reports.time_s),
    "halves swapped": lambda site, walk: [walk.take(slice(1001, None)), walk.take(slice(1001))],
    "two runs, one after the other": lambda site, walk: [walk, timed(simulated(site, 40), lambda s: s + 61)],
    "two tags' logs": lambda site, walk: sorted_by(*[(two, two.reports.tag) for two in [simulated(site, 30, 2)]][0]),
    "a vehicle at 1 Hz": lambda site, walk: [simulated(site, 300, rate_hz=1, speed_m_s=4)],
    "a walker heard once a minute": lambda site, walk: [simulated(site, 3600, rate_hz=1 / 60)],
    "truth that is updated every 2 s": lambda site, walk: [
        walk._replace(truth_m=walk.truth_m[walk.reports.time_s.searchsorted(walk.reports.time_s // 2 * 2)])
    ],
}


@pytest.mark.parametrize("kind", list(SOUND))
def test_a_sound_recording_draws_no_word(site, walk, write, caplog, kind):
    assert load_survey(site, write(*SOUND[kind](site, walk))).reports.size and not caplog.text


@pytest.mark.parametrize("name", ["cnr", "ceiling", "tetam"])
def test_the_public_recordings_and_their_sites_draw_no_word(sites, caplog, name):
    site = load_site(sites / name / "site.toml")
    for path in set((sites / name).glob("*.csv.gz")) - {sites / "ceiling/iq-packets.csv.gz"}:
        load_survey(site, path)
    assert not doubts(site) and all("impossible measurements" in line for line in caplog.text.splitlines())


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S.%f", "%Y%m%dT%H%M%S.%f+0000"])
def test_iso_times_are_unix_times(site, walk, write, form):
    start = datetime.datetime(2026, 12, 31, 23, 59, 30)
    path = write(walk, time_text=lambda time_s: (start + datetime.timedelta(seconds=time_s)).strftime(form))
    np.testing.assert_allclose(load_survey(site, path).reports.time_s - 1798761570, walk.reports.time_s, atol=1e-5)


@pytest.mark.parametrize(
    "listed, meant", [("000000000042", "000000000042"), ("0042", "0042"), ("00:00:*", "0" * 10 + "42")]
)
def test_a_listed_tag_gets_its_leading_zeros_back(site, walk, write, caplog, listed, meant):
    site = site._replace(tags=TagList([Tag(listed), Tag("c00000000001")]))
    path = write(walk, walk._replace(reports=walk.reports._replace(tag=np.full_like(walk.reports.tag, b"42"))))
    for recording in (load_survey(site, path), join_recordings(list(stream_reports(site, path)))):
        assert (recording.reports.tag == meant.encode()).sum() == walk.reports.size
    assert "leading zeros" in caplog.text


def test_a_tag_that_could_be_either_of_two_is_refused(site, walk, write):
    path = write(walk._replace(reports=walk.reports._replace(tag=np.full_like(walk.reports.tag, b"42"))))
    with pytest.raises(UserError, match="could be 0042 or 042"):
        load_survey(site._replace(tags=TagList([Tag("042"), Tag("0042")])), path)
