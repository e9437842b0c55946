"""The benchmarks run from end to end. Their figures are for people to read, and no time is asserted."""

import csv
import json
import os
import re
import subprocess
import sys

import fake_gpu
import pytest
from harness import ROOT
from support import simulated

from blepos_edge.data.recording_format import save_recording


def run(script, *arguments):
    subprocess.run([sys.executable, str(ROOT / "benchmarks" / script), *map(str, arguments)], check=True)


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_latency_counts_what_record_gets_beside_the_daemon(tmp_path):
    script = str(ROOT / "benchmarks/latency.py")  # whose status also judges the times, and so is not checked
    subprocess.run([sys.executable, script, "--tags", "2", "--seconds", "2", "--record", "--json", tmp_path / "a.json"])
    (row,) = json.loads((tmp_path / "a.json").read_text())["rows"]
    assert row["recorded"] >= 0.8 * 2 * row["reports_per_s"] > 100


def test_throughput_feeds_every_program_the_same_load(model_path, tmp_path):
    options = ["--methods", "cnn-attention", "--tags", 5, "--seconds", 1, "--runs", 1, "--models", model_path.parent]
    run("throughput.py", *options, "--json", tmp_path / "rows.json")
    (row,) = json.loads((tmp_path / "rows.json").read_text())["rows"]
    programs = [row[name] for name in ("daemon", "one-write", "paho", "numpy") if row[name]]
    assert len(programs) >= 3 and all(each["us_per_report"] > 0 and each["read_share"] == 1 for each in programs)
    assert all(each["messages_per_s"] > 25 for each in programs)  # five tags give 50


@pytest.mark.parametrize("gpu", ["working", "failing", "none"])
def test_the_device_report_has_every_back_end_that_works_and_fails_for_a_gpu_that_does_not(gpu, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ImportError")
    if gpu != "none":
        fake_gpu.write_packages(tmp_path, 8, build_fault="killed" if gpu == "failing" else None)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    options = ["--methods", "fusion", "--tags", "2", "--seconds", "2", "--out", str(tmp_path / "report.md")]
    status = subprocess.run([sys.executable, str(ROOT / "benchmarks/report.py"), *options]).returncode
    text = (tmp_path / "report.md").read_text()
    assert re.findall(r"^fusion +(\w+) +ublox", text, re.M) == ["tensorrt"] * (gpu == "working") + ["onnxruntime"]
    assert ("FAIL: the engines of fusion" in text) == (gpu == "failing") and status == ("FAIL" in text)
    assert re.search(r"^numba +\d", text, re.M) and str(ROOT) not in text and "/tmp" not in text


def test_interfaces_times_every_decoder(tmp_path):
    run("interfaces.py", "--only", "decoders", "--json", tmp_path / "rows.json")
    assert len(json.loads((tmp_path / "rows.json").read_text())["rows"]) == 10


@pytest.mark.parametrize("script, name, rows", [("cnn_attention.py", "methods", 10), ("autoencoder.py", "table2", 25)])
def test_a_papers_comparisons_run_on_a_researchers_own_site(site, tmp_path, script, name, rows):
    pytest.importorskip("torch")
    save_recording(tmp_path / "survey.csv", [simulated(site, 60)], site.names)
    run(
        f"papers/{script}",
        "--quick",
        "--effort",
        0.001,
        "--site",
        site.path,
        "--surveys",
        tmp_path / "survey.csv",
        "--out",
        tmp_path,
    )
    assert len(table(tmp_path / f"{name}.csv")) == rows and (tmp_path / f"{name}.png").exists()


def test_music_on_real_packets(sites, tmp_path):
    run("papers/music.py", "--out", tmp_path)
    ours, _, vendors = (
        {key: float(value or 0) for key, value in list(row.items())[1:]} for row in table(tmp_path / "music.csv")
    )
    assert ours["kept %"] >= 90 and ours["azimuth deg"] <= 5.0 and ours["elevation deg"] < vendors["elevation deg"]
