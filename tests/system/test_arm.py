"""The product on the emulated Cortex-A57 of scripts/make-nano, against this machine. It says nothing of speed."""

import subprocess

import numpy as np
import pytest
from harness import ROOT
from models import FOLDER, METHODS, example_model
from support import blepos, json_lines, simulated

from blepos_edge.inference.model import load_model
from blepos_edge.survey.evaluate import score

NANO_PYTHON = str(ROOT / ".nano/python")
NANO_BLEPOS = [NANO_PYTHON, "-m", "blepos_edge"]


def printed_by(*command):
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def test_it_is_an_arm_processor_with_a_nanos_libraries():
    program = """
import llvmlite.binding, numba, numpy, onnxruntime, platform
print(platform.machine(), llvmlite.binding.llvm_version_info[0], *(m.__version__ for m in (numba, numpy, onnxruntime)))
"""
    assert printed_by(NANO_PYTHON, "-c", program).split() == ["aarch64", "9", "0.53.1", "1.19.4", "1.8.1"]


def test_the_decoders_pass_their_tests_there():
    assert " passed" in printed_by(
        NANO_PYTHON, "-m", "pytest", "-p", "no:cacheprovider", ROOT / "tests/test_decoders.py"
    )


@pytest.mark.parametrize("method", METHODS)
def test_replay_matches_this_machines_within_5_mm(site, walk_path, method):
    arguments = ["replay", site.path, walk_path, "--model", example_model(method, FOLDER)]
    here = json_lines(blepos(*arguments).stdout)
    there = json_lines(printed_by(*NANO_BLEPOS, *arguments))
    assert len(there) == len(here) > 280 and {position["method"] for position in there} == {method}
    assert [(p["time_s"], p["zone"]) for p in there] == [(p["time_s"], p["zone"]) for p in here]
    gaps_m = [np.hypot(a["x_m"] - b["x_m"], a["y_m"] - b["y_m"]) for a, b in zip(here, there)]
    print(f"{method}: the largest gap is {1000 * max(gaps_m):.1f} mm")
    assert max(gaps_m) <= 0.005


def test_a_walk_goes_through_the_ports_a_fusion_model_and_the_broker(live, site):
    walk, model_path = simulated(site, 20, seed=3), FOLDER / "fusion.onnx"
    run = live().start("--model", model_path, program=NANO_BLEPOS, wait=False)
    run.daemon.wait_until_online(run.subscriber)
    run.subscriber.next_health(60)
    written_s = run.rig.play(run.rig.script(walk.reports))
    health, positions = run.subscriber.next_health(60), run.subscriber.values("/position")

    time_s, x_m, y_m = np.array([[p["time_s"], p["x_m"], p["y_m"]] for p in positions]).T
    true_x_m, true_y_m = (np.interp(time_s, np.sort(written_s), axis_m) for axis_m in walk.truth_m.T)
    error_m = np.hypot(x_m - true_x_m, y_m - true_y_m).mean()
    replayed_m = score(site, load_model(model_path), walk).error_m.mean()
    print(f"{len(positions)} positions with a mean error of {error_m:.3f} m; {replayed_m:.3f} m in replay here")
    assert len(positions) > 100 and error_m == pytest.approx(replayed_m, abs=0.1)
    assert {position["method"] for position in positions} == {"fusion"}
    assert sum(receiver["reports"] for receiver in health["receivers"]) == walk.reports.size
