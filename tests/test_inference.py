import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import fake_gpu
import numpy as np
import pytest
from harness import wait_for
from models import FOLDER
from support import blepos, patched, positions_of, simulated

from blepos_edge.base.errors import UserError
from blepos_edge.cli import main
from blepos_edge.config.load import load_site
from blepos_edge.data.recording_format import save_recording
from blepos_edge.inference.gpu import BATCH_SIZES
from blepos_edge.inference.model import load_model, match_anchors
from blepos_edge.inference.network import Network, engine_cache_dir
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.site import Tag, TagList
from blepos_edge.survey.evaluate import score


@pytest.fixture(params=[8, 10], ids=["tensorrt-8.2", "tensorrt-10"])
def gpu(request, monkeypatch, tmp_path):
    """The stand-ins, in this process and its children. `gpu.fail_builds` switches a fault on in the children."""
    gpu = fake_gpu.Gpu(tmp_path / "builds")
    gpu.build_log.touch()
    for name, module in fake_gpu.modules(gpu, request.param).items():
        monkeypatch.setitem(sys.modules, name, module)
    gpu.fail_builds = lambda fault: fake_gpu.write_packages(
        tmp_path / "packages", request.param, build_log=str(gpu.build_log), build_fault=fault
    )
    gpu.fail_builds(None)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"), prepend=os.pathsep)
    return gpu


@pytest.fixture
def model(model_path):
    return load_model(model_path)


def inputs_for(model, count):
    return np.random.default_rng(count).standard_normal((count, model.cpu.input_size)).astype(np.float32)


def test_engines_match_onnx_runtime_and_pad_to_the_next_batch(gpu, model):
    with contextlib.closing(Network(model)) as network:
        assert network.backend == "tensorrt" and "Stand-in GPU" in network.reason
        gpu.ran.clear()
        for count in (1, 8, 9, 600):
            inputs = inputs_for(model, count)
            np.testing.assert_allclose(network.run(inputs), model.cpu.run(inputs), atol=1e-4)
        assert gpu.ran == [8, 8, 64, 512, 512] and network.backend == "tensorrt"
    assert not gpu.contexts and not gpu.leaked


def test_engines_are_cached_and_a_damaged_one_is_built_again(gpu, model):
    Network(model).close()
    Network(model).close()
    assert gpu.built == list(BATCH_SIZES)
    (path,) = engine_cache_dir().glob("*batch64.engine")
    path.write_bytes(path.read_bytes()[:1000])
    Network(model).close()
    assert gpu.built == [*BATCH_SIZES, 64]


def test_engines_are_built_in_other_processes_and_with_cudnn_only_where_they_need_it(gpu, model):
    Network(model).close()
    assert [build.tactics for build in gpu.builds] == [0, 0, 0]
    gpu.fail_builds("needs libraries")
    next(engine_cache_dir().glob("*batch64.engine")).unlink()
    with contextlib.closing(Network(model)) as network:
        assert network.backend == "tensorrt" and gpu.builds[-1].tactics == "default"
    assert os.getpid() not in [build.pid for build in gpu.builds]


def test_a_build_that_is_killed_costs_only_the_gpu(gpu, model):
    gpu.fail_builds("killed")
    network = Network(model)
    assert network.backend == "onnxruntime" and "lack of memory" in network.reason and not gpu.contexts


def test_a_daemon_that_is_stopped_during_a_build_ends_at_once_with_its_builder(gpu, model, live):
    gpu.fail_builds("endless")
    run = live().start("--model", model.path, wait=False)
    (build,) = wait_for(lambda: gpu.builds, 120)
    run.daemon.signal(signal.SIGTERM)
    assert run.daemon.process.wait(5) == 0
    wait_for(lambda: not Path(f"/proc/{build.pid}/exe").exists(), 5)


def test_a_process_that_ends_with_the_gpu_in_use_is_not_aborted(gpu, model):
    program = f"""
import pathlib, sys
from blepos_edge.inference import model, network
in_use = network.Network(model.load_model(pathlib.Path("{model.path}")), "tensorrt")
sys.exit(7)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 7


def test_engines_serve_even_if_they_cannot_be_cached(gpu, model, monkeypatch, caplog):
    monkeypatch.setenv("BLEPOS_CACHE_DIR", "/dev/null/nowhere")
    with contextlib.closing(Network(model)) as network:
        assert network.backend == "tensorrt" and "not cached" in caplog.text


def test_an_engine_with_wrong_numbers_never_serves_and_is_not_cached(gpu, model):
    gpu.distort = lambda outputs: outputs + 0.14 * (len(outputs) == 64)
    network = Network(model)
    assert network.backend == "onnxruntime" and "batches of 64 differs" in network.reason
    assert not gpu.contexts and not list(engine_cache_dir().glob("*batch64.engine"))
    with pytest.raises(UserError, match="differs from ONNX Runtime"):
        Network(model, "tensorrt")


@pytest.mark.parametrize("fault", [{"runs_fail": True}, {"distort": lambda outputs: outputs * np.nan}])
def test_a_gpu_that_fails_in_service_gives_way_to_the_cpu_at_once(gpu, model, fault):
    network, inputs = Network(model), inputs_for(model, 3)
    vars(gpu).update(fault)
    np.testing.assert_array_equal(network.run(inputs), model.cpu.run(inputs))
    assert network.backend == "onnxruntime" and "TensorRT failed" in network.reason and not gpu.contexts


def test_the_engine_command_fills_the_cache_that_the_pipeline_uses(gpu, model, site, capsys):
    assert main(["engine", str(model.path)]) == 0
    assert capsys.readouterr().out.count(".engine") == len(BATCH_SIZES)
    with contextlib.closing(Pipeline(site, model)) as pipeline:
        assert pipeline.health().backend == "tensorrt" and gpu.built == list(BATCH_SIZES)


def test_without_a_gpu_the_cpu_serves_and_the_reason_is_given(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda", None)
    network = Network(model)
    assert network.backend == "onnxruntime" and "pycuda" in network.reason.lower()


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: b"[site]\n"])
def test_a_damaged_model_is_refused_by_name(site, walk_path, model_path, tmp_path, damage):
    path = tmp_path / "broken.onnx"
    path.write_bytes(damage(model_path.read_bytes()))
    assert (
        "broken.onnx: this is not a whole ONNX model"
        in blepos("replay", site.path, walk_path, "--model", path, status=2).stderr
    )


def moved(site, *indices):
    shifted = [
        a._replace(position_m=tuple(np.add(a.position_m, [0, 0, 0.3 * (i in indices)])))
        for i, a in enumerate(site.anchors)
    ]
    return site._replace(anchors=tuple(shifted))


def test_a_moved_anchor_is_silent_for_the_model_and_half_of_them_refuse_it(site, model, caplog):
    assert match_anchors(model, moved(site, 1)).tolist() == [0, -1, 2, 3] and "south" in caplog.text
    with pytest.raises(UserError, match="2 of its 4 were moved, turned or removed .south, east"):
        match_anchors(model, moved(site, 1, 2))


def test_the_order_of_anchors_in_the_site_file_does_not_matter(site, model):
    walk = simulated(site, 5, tags=3)
    turned = walk._replace(reports=walk.reports._replace(anchor=3 - walk.reports.anchor))
    for one, other in zip(
        positions_of(site, walk, model), positions_of(site._replace(anchors=site.anchors[::-1]), turned, model)
    ):
        assert one.tag == other.tag
        np.testing.assert_allclose(one.place_m, other.place_m, atol=1e-3)


def test_a_tag_that_only_a_moved_anchor_hears_is_left_to_geometry(site, model):
    walk = simulated(site, 3, tags=2)
    walk = walk.take((walk.reports.tag != b"c00000000002") | (walk.reports.anchor == 1))
    methods = {pair for part in positions_of(moved(site, 1), walk, model) for pair in zip(part.tag, part.method)}
    assert methods == {("forklift", "cnn-attention"), ("trolley", "geometry")}


@pytest.mark.parametrize("command", ["evaluate", "replay"])
def test_a_model_that_fails_in_mid_run_ends_a_command(site, walk_path, model_path, command):
    failing = patched(
        "import itertools; from blepos_edge.inference.cpu import OnnxRuntimeBackend as B",
        "run, calls = B.run, itertools.count()",
        "B.run = lambda backend, inputs: run(backend, inputs) * float('nan' if next(calls) > 50 else 1)",
    )
    done = blepos(command, site.path, walk_path, "--model", model_path, status=2, program=failing)
    assert "the model failed at time_s 5." in done.stderr and "geometry" not in done.stdout
    assert "mean" not in done.stdout


def turned(site, **pose):
    return site._replace(anchors=(site.anchors[0], site.anchors[1]._replace(**pose), *site.anchors[2:]))


@pytest.mark.parametrize("pose", [dict(yaw_deg=120), dict(pitch_deg=-20), dict(roll_deg=180)])
def test_a_model_goes_without_an_anchor_that_was_turned_and_still_beats_geometry(site, model_of, caplog, pose):
    site, model = turned(site, **pose), load_model(model_of("fusion"))
    walk = simulated(site, 120, tags=3, seed=5)
    by_model, by_geometry = (score(site, each, walk).summary() for each in (model, None))
    assert "turned or removed since it was trained: south" in caplog.text
    assert by_model["mean_m"] < by_geometry["mean_m"] and by_model["accuracy_held"] > 0.85


def test_a_model_of_the_first_release_has_no_poses_and_serves(site):
    model = load_model(FOLDER / "fusion.onnx")
    assert not model.card.fitted and match_anchors(model, turned(site, yaw_deg=120)).tolist() == [0, 1, 2, 3]


def test_a_model_keeps_an_anchor_whose_entry_calibrate_corrected_and_knows_its_surveys_height(site, train, tmp_path):
    """The survey is of a tag near the floor, in a room whose anchor was entered 25 degrees off."""
    text = site.path.read_text().replace('"forklift"', '"forklift"\nheight_m = 0.2')
    (tmp_path / "true.toml").write_text(text)
    (tmp_path / "entered.toml").write_text(text.replace("yaw_deg = 90", "yaw_deg = 115"))
    true = load_site(tmp_path / "true.toml")
    save_recording(tmp_path / "survey.csv", [simulated(true, 400, seed=1, rate_hz=4)], site.names)
    model = load_model(train("low", tmp_path / "entered.toml", tmp_path / "survey.csv", "--effort", 0.15))
    blepos("calibrate", tmp_path / "entered.toml", tmp_path / "survey.csv", "--out", tmp_path / "calibrated.toml")
    for name in ("entered", "calibrated"):
        assert match_anchors(model, load_site(tmp_path / f"{name}.toml")).tolist() == [0, 1, 2, 3]
    assert model.card.tag_height_m == 0.2


@pytest.mark.parametrize("method", ["fusion", "cnn-attention"])
@pytest.mark.parametrize("height_m", [0.1, 2.0])
def test_a_tag_at_another_height_than_the_surveys_is_placed_about_as_well(site, model_of, method, height_m):
    model = load_model(model_of(method))
    other = site._replace(tags=TagList([Tag("c00000000001", height_m=height_m)]))
    usual_m, other_m = (score(each, model, simulated(each, 200, seed=5)).error_m.mean() for each in (site, other))
    unheeded_m = score(site, model, simulated(other, 200, seed=5)).error_m.mean()
    assert other_m < 1.25 * usual_m < unheeded_m
