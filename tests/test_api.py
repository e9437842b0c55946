"""The public interface, as a researcher or a robot uses it."""

import csv
import re
import subprocess
import sys

import numpy as np
import pytest
from harness import ROOT
from models import FOLDER
from support import blepos, json_lines

from blepos_edge.api import Locator, UserError, load_site, parse_site


def test_the_manuals_example_prints_what_the_manual_says():
    page = (ROOT / "docs/python.md").read_text("utf-8")
    program, printed = (re.search(f"```{kind}\n(.*?)```", page, re.S).group(1) for kind in ("python", "text"))
    assert subprocess.check_output([sys.executable, "-c", program], encoding="utf-8") == printed


def feed(locator, path):
    for row in csv.DictReader(path.read_text().splitlines()):
        measured = (float(row[key]) for key in ("rssi_dbm", "azimuth_deg", "elevation_deg"))
        locator.add(float(row["time_s"]), "forklift", row["anchor"], *measured)


@pytest.mark.parametrize("model", ["none", FOLDER / "fusion.onnx"])
def test_it_gives_the_positions_of_replay_with_a_covariance_that_fits_the_radius(site, walk_path, model):
    with Locator(load_site(str(site.path)), model) as locator:
        feed(locator, walk_path)
        positions = locator.locate()
        assert locator.locate() == []
    replayed = json_lines(blepos("replay", site.path, walk_path, "--model", model).stdout)
    assert len(positions) == len(replayed)
    for position, expected in zip(positions, replayed):
        del expected["site"]
        assert {key: getattr(position, key) for key in expected} == pytest.approx(expected, abs=0.006)
        assert np.linalg.eigvalsh(position.covariance_m2).min() > 0
        assert 1.8 * np.sqrt(position.covariance_m2.trace()) == pytest.approx(position.accuracy_m)


def test_the_covariance_is_long_where_the_anchors_cannot_tell(site):
    """One angle from the west wall fixes y, and says little of x."""
    locator = Locator(load_site(site.path))
    locator.add(0.0, "C0:00:00:00:00:01", "west", azimuth_deg=0)
    ((var_x, _), (_, var_y)) = locator.locate()[0].covariance_m2
    assert var_x > 2 * var_y


def test_what_cannot_be_used_is_counted(site):
    locator = Locator(parse_site(site.path.read_text()))
    locator.add(10, "forklift", "west", -60)
    locator.add(10, "stranger", "west", -60)
    locator.add(10, "badge", "west", 127)
    assert [position.tag for position in locator.locate()] == ["forklift"]
    locator.add(5, "forklift", "east", -60)
    assert locator.locate() == []
    assert locator.drops == dict(
        stale_reports=1, unlisted_reports=1, impossible_reports=1, reports_without_slot=0, reports_without_link=0
    )


@pytest.mark.parametrize(
    "report, message",
    [
        ((0, "forklift", "nroth", -60), "no such anchor. It has west, south"),
        ((float("nan"), "forklift", "west", -60), "time_s is nan"),
        ((1798900000000, "forklift", "west", -60), "not in milliseconds"),
        ((0, "forklift", "west", ""), "None for what was not measured"),
        ((0, 8401, "west", -60), "as a string"),
        ((0, "my tag", "west", -60), "tag 'my tag': expected an address"),
    ],
)
def test_a_mistake_is_named(site, report, message):
    with pytest.raises(UserError, match=message):
        Locator(load_site(site.path)).add(*report)


def test_a_long_silence_passes_at_the_latest_times_there_are(site):
    locator = Locator(load_site(site.path))
    for step in range(50):
        locator.add(9.9e10 + 100.03 * step, "forklift", "west", -60)
    assert len(locator.locate()) == 50


def test_a_site_from_text_reports_its_mistakes_and_finds_its_model_in_the_folder_given(site):
    with pytest.raises(UserError, match="site.name: missing"):
        parse_site(site.path.read_text().replace('name = "demo"', ""))
    locator = Locator(parse_site(site.path.read_text() + '[positioning]\nmodel = "fusion.onnx"', FOLDER))
    locator.add(0, "forklift", "west", -60)
    assert locator.locate()[0].method == "fusion"
