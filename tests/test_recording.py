import gzip

import numpy as np
import pytest
from support import simulated

from blepos_edge.base.errors import UserError
from blepos_edge.data.recording import Names, join_recordings
from blepos_edge.data.recording_format import HEADER, save_recording
from blepos_edge.data.recording_reader import load_recording, stream_recording

ANCHORS = ["north", "south"]
ROWS = ["0.003,AA:BB:CC:00:11:22,north,-81.5,16,-10,2.4,4.8", "0.25,8401,south,-70,,,,", "1.5,8401,north,,3,4,2.5,4.75"]
CLEAN = "\n".join([HEADER, *ROWS, ""])


@pytest.fixture
def read(tmp_path):
    def read_content(content, name="walk.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return join_recordings(list(stream_recording(tmp_path / name, Names(ANCHORS))))

    return read_content


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("-", "\u2212"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(HEADER, HEADER.upper()),
        CLEAN.replace("\n", "\n\n,,,,,,,\n"),
        CLEAN.replace("-70,,,,", "-70"),
        "Walk in the lab, Tuesday\n\n" + CLEAN,
        CLEAN + "1.6,8401,nor",
        "\n".join([HEADER, *ROWS[::-1]]),
        each_line(lambda line: ",".join(line.split(",")[::-1])),
        each_line(lambda line: '"a, b",' + line + ",note"),
        each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
    ],
)
def test_files_as_people_save_them(read, content):
    reports, truth_m, *_ = read(content)
    assert reports.time_s.tolist() == [0.003, 0.25, 1.5] and reports.anchor.tolist() == [0, 1, 0]
    assert reports.tag.tolist() == [b"aabbcc001122", b"8401", b"8401"]
    np.testing.assert_array_equal(reports.measured, [[-81.5, 16, -10], [-70, np.nan, np.nan], [np.nan, 3, 4]])
    np.testing.assert_array_equal(truth_m, [[2.4, 4.8], [np.nan, np.nan], [2.5, 4.75]])


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "no line holds time_s"),
        (HEADER + "\n", "no reports below the header"),
        (CLEAN.replace("anchor", "station"), "line 1: the header lacks the column anchor"),
        (CLEAN.replace(",y_m", ",z_m"), "lacks the column y_m"),
        (CLEAN.replace("x_m", "tag"), "more than one column tag"),
        (CLEAN.replace("-70", "-70 dBm"), "line 3: rssi_dbm: expected a number, found '-70 dBm'"),
        (CLEAN.replace("0.25,", ","), "line 3: time_s is missing"),
        (CLEAN.replace(".", ","), "line 2: found 12 cells.*decimal commas"),
        (CLEAN.replace("8401", "1.23457E+11"), "line 3: tag: .* format this column as text"),
        (
            CLEAN.replace("north", "n").replace("south", "s"),
            'every row is from an anchor that the site lacks: "n", "s"',
        ),
        (CLEAN.replace("4.8", '"4.8'), 'Look for a stray "'),
        (CLEAN + CLEAN, "line 5: the header stands here again"),
        (CLEAN.replace("0.25,", "02/01/2027 14:30,"), "line 3: time_s: .* or 2027-01-02T14:30:05.250"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "x" * 100_000, "line 5: lines must be under"),
    ],
)
def test_a_bad_file_is_explained(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_rows_of_an_unknown_anchor_are_skipped_with_one_warning(read, caplog):
    assert read(CLEAN + "2,8401,attic,-60,,,,\n" * 9000).reports.size == 3
    assert [record.getMessage().split(": ", 1)[1] for record in caplog.records] == [
        'skipped 9000 rows from anchors that the site lacks: "attic"'
    ]


@pytest.mark.parametrize(
    "column, above, whole",
    [("y_m", ["12.351", "12.362"], "12.375"), ("y_m", ["4", "4.5"], "4.5"), ("rssi_dbm", ["-71", "-101"], "-101")],
)
@pytest.mark.parametrize("filler_count", [10, 4094], ids=["short", "at the start of a chunk"])
def test_a_last_line_that_is_cut_in_its_last_cell_is_dropped(read, caplog, column, above, whole, filler_count):
    header, row = "time_s,tag,anchor,rssi_dbm", "0,8401,north,"
    if column == "y_m":
        header, row = header + ",x_m,y_m", row + "-60,1,"
    text = "\n".join([header, *(row + cell for cell in above[:1] * filler_count + above + [whole])])
    assert read(text).reports.size == filler_count + 3 and not caplog.text
    for lost in range(1, len(whole)):
        caplog.clear()
        assert read(text[:-lost]).reports.size == filler_count + 2 and "cut off" in caplog.text


def test_anchors_get_back_the_leading_zeros_that_a_spreadsheet_took(tmp_path):
    (tmp_path / "walk.csv").write_text("time_s,tag,anchor,rssi_dbm\n0,a,7,-60\n1,a,42,-60\n2,a,042,-60\n")
    assert load_recording(tmp_path / "walk.csv", Names(["042", "007"])).reports.anchor.tolist() == [1, 0, 0]


def test_a_compressed_file_that_was_cut_off_keeps_its_first_rows(read, caplog):
    packed = gzip.compress((HEADER + "\n" + "".join(f"{n},8401,north,-60,,,,\n" for n in range(20_000))).encode())
    time_s = read(packed[:-5000], "walk.csv.gz").reports.time_s
    assert 15_000 < len(time_s) < 20_000 and (np.diff(time_s) == 1).all() and "cut off" in caplog.text


@pytest.mark.parametrize("name", ["walk.csv", "walk.csv.gz", "WALK.CSV.GZ"])
def test_what_is_saved_comes_back(site, tmp_path, name):
    walk = simulated(site, 200)
    walk.truth_m[:] += 5_400_000  # as in map coordinates
    save_recording(tmp_path / name, [walk], site.names)
    loaded = load_recording(tmp_path / name, site.names)
    assert (loaded.reports.tag == walk.reports.tag).all() and (loaded.reports.anchor == walk.reports.anchor).all()
    np.testing.assert_allclose(loaded.reports.measured, walk.reports.measured, atol=0.051)
    np.testing.assert_allclose(loaded.truth_m, walk.truth_m, atol=0.00051, rtol=0)
