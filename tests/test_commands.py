"""The commands that need no receivers, run as a user runs them."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from harness import BLEPOS, ROOT, Mosquitto
from models import FOLDER
from support import blepos, json_lines

from blepos_edge.cli import COMMANDS
from blepos_edge.simulation.broker import free_port

POSITION_KEYS = "site tag time_s x_m y_m accuracy_m vx_m_s vy_m_s anchor_count zone method floor inside".split()


def test_replay_prints_positions_and_a_first_part_gives_a_first_part(site, walk_path, tmp_path):
    whole = blepos("replay", site.path, walk_path).stdout
    assert list(json_lines(whole)[0]) == POSITION_KEYS and len(json_lines(whole)) > 280
    first_rows = "".join(walk_path.read_text().splitlines(True)[:500])
    part = blepos("replay", site.path, "/dev/stdin", input=first_rows).stdout.splitlines()[:-1]
    assert len(part) > 100 and part == whole.splitlines()[: len(part)]


def test_replay_ends_quietly_when_its_reader_does(site, walk_path):
    command = " ".join([*BLEPOS, "replay", str(site.path), str(walk_path), "| head -c 1"])
    assert subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout == b"{"


def test_a_zones_name_stays_text(site, walk_path, tmp_path):
    name = 'Küche "%s" \\ <b>'
    text = (
        site.path.read_text().partition("[[zone]]")[0]
        + f"[[zone]]\nname = '{name}'\noutline_m = {site.floors[0].outline_m.tolist()}"
    )
    (tmp_path / "site.toml").write_text(text, encoding="utf-8")
    assert {p["zone"] for p in json_lines(blepos("replay", tmp_path / "site.toml", walk_path).stdout)} == {name}


def test_evaluate_agrees_with_the_output_of_replay(site, walk_path):
    truth_m = {
        float(row[0]): np.array(row[6:], float)
        for row in (line.split(",") for line in walk_path.read_text().split()[1:])
    }
    positions = json_lines(blepos("replay", site.path, walk_path).stdout)
    errors_m = [np.linalg.norm(truth_m[p["time_s"]] - [p["x_m"], p["y_m"]]) for p in positions]
    result = json.loads(blepos("evaluate", site.path, walk_path, "--json").stdout)
    assert result["positions"] == len(positions) and result["mean_m"] == pytest.approx(np.mean(errors_m), abs=0.002)
    assert f"{result['mean_m']:.2f}" in blepos("evaluate", site.path, walk_path).stdout


def test_the_site_files_model_is_used_unless_switched_off(site, walk_path, model_path, tmp_path):
    (tmp_path / "site.toml").write_text(site.path.read_text() + f'[positioning]\nmodel = "{model_path}"')
    for arguments, method in [((), "cnn-attention"), (("--model", "none"), "geometry")]:
        assert json_lines(blepos("replay", tmp_path / "site.toml", walk_path, *arguments).stdout)[0]["method"] == method


def test_check_loads_all_that_run_needs_and_leaves_the_ports_and_the_broker_alone(live, model_path, tmp_path):
    run = live(positioning={"model": str(model_path)}).stream().start()
    assert "loads: method cnn-attention" in blepos("check", run.site.path).stdout
    assert run.next("/position") and run.broker.log.count("New client connected") == 2
    (tmp_path / "locked.toml").write_text(
        run.site.path.read_text().replace("[mqtt]", '[mqtt]\nusername = "a"\npassword_file = "missing"')
    )
    assert "password_file: cannot read" in blepos("check", tmp_path / "locked.toml", status=2).stderr


def test_the_map_of_the_error_to_expect_tells_layouts_apart(site, tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "huddled.toml").write_text(site.path.read_text().replace("[12, 4,", "[1, 4,").replace("[6, ", "[1, "))
    printed = [
        blepos("simulate", path, "--plot", tmp_path / "map.png").stdout
        for path in (site.path, tmp_path / "huddled.toml")
    ]
    spread_m, huddled_m = (float(re.search(r"mean ([\d.]+) m", text).group(1)) for text in printed)
    assert huddled_m > 1.5 * spread_m and (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_simulate_repeats_for_a_seed(site, tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        blepos("simulate", site.path, "--out", tmp_path / name, "--seconds", 5, "--tags", 2, "--seed", seed)
    a, b, c = ((tmp_path / name).read_text() for name in "abc")
    assert a == b != c and 350 < a.count("\n") < 400


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("replay missing.toml WALK", "missing.toml: cannot read the site file"),
        ("replay WALK SITE", "not valid TOML"),
        ("replay SITE missing.csv", "missing.csv: cannot read the recording"),
        ("replay SITE strangers.csv", "none of its tags is listed"),
        ("replay SITE WALK --model missing.onnx", "missing.onnx: cannot read the model"),
        ("evaluate SITE untrue.csv", "no row has the true place"),
        ("calibrate SITE centimetres.csv --out a.toml", "such as (240, 480). They look like centimetres"),
        ("train SITE WALK --out WALK", "also an input"),
        ("simulate SITE --out nowhere/a.csv", "cannot write it"),
        ("simulate SITE --out a.csv --tags 9", "fewer than 9 tags"),
        ("check SITE --model missing.onnx", "missing.onnx: cannot read the model"),
        ("check WALK", "not valid TOML"),
        ("run SITE", "there are no receivers"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(site, walk_path, tmp_path, arguments, message):
    (tmp_path / "strangers.csv").write_text("time_s,tag,anchor,rssi_dbm\n0,stranger,north,-60\n")
    (tmp_path / "centimetres.csv").write_text("time_s,tag,anchor,rssi_dbm,x_m,y_m\n0,c00000000001,north,-60,240,480\n")
    (tmp_path / "untrue.csv").write_text("time_s,tag,anchor,rssi_dbm\n0,c00000000001,north,-60\n")
    words = [{"SITE": site.path, "WALK": walk_path}.get(word, word) for word in arguments.split()]
    done = blepos(*words, status=2, cwd=str(tmp_path))
    assert message in done.stderr and not done.stdout


def test_too_short_a_survey_leaves_an_earlier_model_alone(site, walk_path, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "short.csv").write_text("".join(walk_path.read_text().splitlines(True)[:50]))
    earlier = (FOLDER / "fusion.onnx").read_bytes()
    (tmp_path / "lab.onnx").write_bytes(earlier)
    assert (
        "too few places"
        in blepos("train", site.path, tmp_path / "short.csv", "--out", tmp_path / "lab.onnx", status=2).stderr
    )
    assert (tmp_path / "lab.onnx").read_bytes() == earlier and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("command", list(COMMANDS))
def test_every_command_has_help_with_an_example(command):
    assert f"example: blepos {command}" in blepos(command, "--help").stdout


def test_the_demo_works_with_a_broker_of_ones_own_and_says_when_there_is_none(tmp_path):
    with Mosquitto(tmp_path) as broker:
        positions = json_lines(blepos("demo", "--seconds", 2, "--broker", f"127.0.0.1:{broker.port}").stdout)
    assert {position["tag"] for position in positions} == {"forklift", "trolley", "badge"}
    assert "does not answer" in blepos("demo", "--broker", f"127.0.0.1:{free_port()}", status=2).stderr


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    pytest.importorskip("amqtt")
    source = tmp_path / "source"
    source.mkdir()
    subprocess.run(
        ["cp", "-r", "blepos_edge", "setup.cfg", "setup.py", "pyproject.toml", "README.md", "LICENSE", source],
        cwd=ROOT,
        check=True,
    )
    subprocess.run(["find", source, "-name", "*.nb[ic]", "-delete"], check=True)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        tmp_path / "lib",
    ]
    subprocess.run([*pip, source], check=True)
    only_the_wheel = {"PYTHONPATH": str(tmp_path / "lib")}
    done = subprocess.run(
        [tmp_path / "lib/bin/blepos", "demo", "--seconds", "2"],
        cwd="/",
        env=only_the_wheel,
        stdout=subprocess.PIPE,
        check=True,
    )
    for page_file in ("map/page/map.js", "guide/page/survey.js", "web/page/view.js"):
        assert (tmp_path / "lib/blepos_edge" / page_file).exists()
    assert len(json_lines(done.stdout.decode())) > 10 and list(tmp_path.glob("lib/blepos_edge/**/*.nbi"))
