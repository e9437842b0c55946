"""What the commands' outputs may replace, and who may read them."""

import gzip
import os
import shutil
import stat
import subprocess
import sys

import pytest
from harness import BLEPOS, ROOT, Process, wait_for
from models import FOLDER
from support import blepos

from blepos_edge.base.files import replacing
from blepos_edge.config.load import load_site
from blepos_edge.data.recording_format import HEADER

PHONE = '[[tag]]\nid = "phone"\nirk = "ec0234a357c8ad05341010a60a397d9b"\n'
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


@pytest.fixture
def folder(site, walk_path, tmp_path, monkeypatch):
    (tmp_path / "site.toml").write_text(site.path.read_text() + PHONE + '[floor_plan]\nimage = "plan.png"\n')
    for name, source in (("survey1.csv", walk_path), ("survey2.csv", walk_path), ("lab.onnx", FOLDER / "fusion.onnx")):
        shutil.copy(str(source), str(tmp_path / name))
    (tmp_path / "old.csv.gz").write_bytes(gzip.compress(walk_path.read_bytes()))
    (tmp_path / "notes.toml").write_text("[notes]\n")
    (tmp_path / "plan.png").write_text("a drawing")
    (tmp_path / "other.toml").write_text(site.path.read_text())
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("train site.toml --out survey1.csv survey2.csv", "--force"),
        ("train site.toml survey1.csv --out other.toml", "is no model"),
        ("calibrate site.toml --out old.csv.gz survey2.csv", "is no site file"),
        ("calibrate site.toml survey1.csv --out lab.onnx", "is no site file"),
        ("calibrate site.toml survey1.csv --out notes.toml", "is no site file"),
        ("calibrate site.toml survey1.csv --out survey1.csv --force", "also an input"),
        ("simulate site.toml --out survey1.csv", "--force"),
        ("simulate site.toml --out plan.png --force", "also an input"),
    ],
)
def test_out_replaces_no_recording_and_no_file_of_another_kind(folder, arguments, message):
    before = contents(folder)
    assert message in blepos(*arguments.split(), status=2).stderr
    assert contents(folder) == before


@pytest.mark.parametrize("arguments", ["simulate site.toml", "evaluate site.toml survey1.csv"])
def test_a_plot_does_not_replace_the_floor_plan(folder, arguments):
    pytest.importorskip("matplotlib")
    assert "also an input" in blepos(*arguments.split(), "--plot", "plan.png", status=2).stderr


def test_a_benchmarks_figures_do_not_replace_a_survey(folder):
    command = [sys.executable, str(ROOT / "benchmarks/interfaces.py"), "--only", "decoders", "--json", "survey1.csv"]
    assert subprocess.run(command).returncode == 2 and (folder / "survey1.csv").read_text().startswith(HEADER)


def test_force_replaces_a_recording_and_an_empty_file_needs_none(folder):
    (folder / "EMPTY.CSV.GZ").touch()
    blepos("simulate", "site.toml", "--seconds", 1, "--out", "survey1.csv", "--force")
    blepos("simulate", "site.toml", "--seconds", 1, "--out", "EMPTY.CSV.GZ")
    assert gzip.decompress((folder / "EMPTY.CSV.GZ").read_bytes()) == (folder / "survey1.csv").read_bytes()


def test_train_replaces_an_earlier_model_and_writes_no_progress_bars_into_a_file(folder):
    pytest.importorskip("torch")
    earlier = (folder / "lab.onnx").read_bytes()
    assert blepos("train", "site.toml", "survey1.csv", "--out", "lab.onnx", "--effort", 0.01).stderr == ""
    assert (folder / "lab.onnx").read_bytes() != earlier


def test_calibrate_keeps_the_site_file_that_it_replaces_and_every_copy_stays_private(folder):
    (folder / "site.toml").write_text((folder / "site.toml").read_text().replace("yaw_deg = 90", "yaw_deg = 270"))
    (folder / "site.toml").chmod(0o640)
    original = (folder / "site.toml").read_bytes()
    for out in ("new.toml", "other.toml", "site.toml"):
        printed = blepos("calibrate", "site.toml", "survey1.csv", "--out", out).stdout
    assert "kept as site-before-1.toml" in printed and (folder / "site-before-1.toml").read_bytes() == original
    assert (folder / "site.toml").read_bytes() != original and (folder / "other-before-1.toml").exists()
    with_the_key = [path for path in folder.iterdir() if b"irk" in path.read_bytes()]
    assert len(with_the_key) == 4 and {mode(path) for path in with_the_key} == {0o640}


def test_the_site_file_of_simulated_receivers_stays_private(folder):
    (folder / "site.toml").chmod(0o600)
    with Process([*BLEPOS, "simulate", "site.toml", "--live", "simulated"], folder / "log"):
        wait_for((folder / "simulated/site.toml").exists, 120)
    assert mode(folder / "simulated/site.toml") == 0o600 and load_site(folder / "simulated/site.toml").receivers


def test_simulated_ports_replace_no_file(folder):
    (folder / "simulated").mkdir()
    (folder / "simulated/port0").write_text("mine")
    blepos("simulate", "site.toml", "--live", "simulated", status=2)
    assert (folder / "simulated/port0").read_text() == "mine"


@as_root
@pytest.mark.parametrize(
    "old, expected",
    [(None, (7, 8, 0o640)), ((5, 8, 0o664), (5, 8, 0o660)), ((5, 9, 0o644), (5, 9, 0o600))],
    ids=["a new file", "a file of the same group", "a file of another group"],
)
def test_a_copy_keeps_its_owner_and_gains_no_reader(tmp_path, caplog, old, expected):
    for name, rights in (("source", (7, 8, 0o640)), ("copy", old)):
        if rights:
            (tmp_path / name).touch()
            os.chown(str(tmp_path / name), *rights[:2])
            (tmp_path / name).chmod(rights[2])
    with replacing(tmp_path / "copy", copy_of=tmp_path / "source") as file:
        status = os.fstat(file.fileno())  # before a byte is written
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == expected
    assert mode(tmp_path / "copy") == expected[2]
    assert (f"chmod {old[2]:o}" in caplog.text) if old else not caplog.text
