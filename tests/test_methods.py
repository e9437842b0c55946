"""One contract for every method, and what every model file must be."""

import json

import numpy as np
import pytest
from support import blepos, positions_of, simulated

from blepos_edge.data.recording import join_recordings
from blepos_edge.inference.builder import EngineError, build_engine
from blepos_edge.inference.gpu import BATCH_SIZES
from blepos_edge.inference.model import Card, load_model, parse_model
from blepos_edge.positioning.methods.registry import LEARNED_METHODS
from blepos_edge.site import TagList
from blepos_edge.survey.evaluate import score

# The operators that the importer of TensorRT 8.2 has, as far as small networks use them. Identity is left
# out, since it cannot stand for the weights of a layer there.
TENSORRT_8_OPERATORS = set(
    "Add BatchNormalization Cast Clip Concat Constant Conv Div Exp Flatten Gemm LeakyRelu Log MatMul MaxPool "
    "Mul Pow ReduceMean ReduceSum Relu Reshape Sigmoid Slice Softmax Sqrt Sub Transpose Unsqueeze".split()
)
learned = pytest.mark.parametrize("method", list(LEARNED_METHODS))


@pytest.fixture(params=["geometry", *LEARNED_METHODS])
def model(request, model_of):
    return None if request.param == "geometry" else load_model(model_of(request.param))


def assert_sound(parts):
    assert parts
    for part in parts:
        assert np.isfinite(part.place_m).all() and np.isfinite(part.velocity_m_s).all()
        assert ((part.place_m > 0) & (part.place_m < [12, 8])).all()
        assert ((part.accuracy_m > 0) & (part.accuracy_m < 50)).all()


def test_every_report_leads_to_a_position_near_the_truth(site, model):
    summary = score(site, model, simulated(site, 120, tags=3, seed=5)).summary()
    rssi_alone = model and model.card.method == "autoencoder"
    assert summary["coverage"] == 1 and summary["mean_m"] < (2.5 if rssi_alone else 0.9)  # the centre would give 3.8
    assert summary["accuracy_held"] > 0.85


@pytest.mark.parametrize("silent", [[0], [1, 2], [0, 1, 3]])
def test_with_silent_anchors_the_radius_still_holds(site, model, silent):
    walk = simulated(site, 120, tags=3, seed=5)
    walk = walk.take(~np.isin(walk.reports.anchor, silent))
    parts = positions_of(site, walk, model)
    assert_sound(parts)
    assert max(part.anchor_count.max() for part in parts) == 4 - len(silent)
    assert score(site, model, walk).summary()["accuracy_held"] > 0.8


@pytest.mark.parametrize("blank", [[], [0], [1, 2], [0, 1], [0, 2]])
def test_a_single_report_gives_a_wide_position(site, model, blank):
    report = simulated(site, 1).take([0])
    report.reports.measured[:, blank] = np.nan
    parts = positions_of(site, report, model)
    assert_sound(parts)
    assert parts[0].accuracy_m[0] > 1.5


def test_extreme_readings_give_a_finite_position(site, model):
    walk = simulated(site, 20)
    walk.reports.measured[:] = np.random.default_rng(0).integers(0, 2, walk.reports.measured.shape) * [
        126,
        540,
        180,
    ] + [-127, -180, -90]
    assert_sound(positions_of(site, walk, model))


def test_a_tag_among_many_is_placed_as_if_alone(site, model):
    site = site._replace(tags=TagList([]))
    crowd = simulated(site, 2, tags=700)
    crowd.reports.time_s[:] = (crowd.reports.time_s // 0.1) * 0.1  # the same windows, whichever report is first
    tag = crowd.reports.tag[0]
    together = positions_of(site, crowd, model)
    assert_sound(together)
    among_many = [part.place_m[part.tag.index(tag.decode())] for part in together if tag.decode() in part.tag]
    alone = [part.place_m[0] for part in positions_of(site, crowd.take(crowd.reports.tag == tag), model)]
    np.testing.assert_allclose(among_many, alone, atol=1e-3)


def test_a_tag_that_returns_elsewhere_does_not_glide(site, model):
    first, second = simulated(site, 10, speed_m_s=0, seed=2), simulated(site, 3, speed_m_s=0, seed=4)
    second.reports.time_s[:] += 70
    assert np.linalg.norm(first.truth_m[0] - second.truth_m[0]) > 3
    returned, fresh = (score(site, model, part) for part in (join_recordings([first, second]), second))
    assert abs(returned.error_m[returned.time_s >= 70].mean() - fresh.error_m.mean()) < 0.3


@learned
def test_training_prints_the_held_out_error_that_the_model_carries(model_of, method):
    path = model_of(method)
    printed = {line.split()[0]: line.split() for line in path.with_suffix(".txt").read_text().splitlines() if line}
    assert float(printed[method][2]) == pytest.approx(load_model(path).card.validation_error_m, abs=0.006)
    assert float(printed["geometry"][2]) > 0


@learned
def test_a_model_keeps_to_what_tensorrt_8_reads(model_of, method):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(str(model_of(method)))
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version <= 8 and [entry.version for entry in model.opset_import] == [13]
    assert {node.op_type for node in model.graph.node} <= TENSORRT_8_OPERATORS


@learned
def test_real_engines_build(model_of, method):
    pytest.importorskip("tensorrt_rtx")
    model = load_model(model_of(method))
    for batch_size in BATCH_SIZES:
        assert len(build_engine(model.onnx_bytes, (batch_size, model.cpu.input_size))) > 10_000


def test_what_the_real_parser_refuses_is_reported():
    pytest.importorskip("tensorrt_rtx")
    with pytest.raises(EngineError, match="TensorRT cannot read the model"):
        build_engine(b"not a model", (8, 4))


def test_layers_with_equal_weights_each_keep_their_own(tmp_path):
    torch, onnx = pytest.importorskip("torch"), pytest.importorskip("onnx")
    from blepos_edge.training.export import export

    convolutions = [torch.nn.Conv1d(2, 2, 1) for _ in range(3)]
    for layer in convolutions:
        torch.nn.init.constant_(layer.bias, 0.1)
    network = torch.nn.Sequential(torch.nn.Unflatten(1, (2, 3)), *convolutions, torch.nn.Flatten())
    onnx_bytes = export(network, 6, Card("fusion", 0.0, [], {}))
    graph = onnx.load_from_string(onnx_bytes).graph
    biases = {node.input[2] for node in graph.node if node.op_type == "Conv"}
    assert len(biases) == 3 and biases <= {tensor.name for tensor in graph.initializer}
    inputs = torch.randn(5, 6)
    outputs = parse_model(tmp_path, onnx_bytes).cpu.run(inputs.numpy())
    np.testing.assert_allclose(outputs, network(inputs).detach().numpy(), atol=1e-5)


@learned
def test_pytorch_and_the_exported_model_agree(site, method, tmp_path):
    torch = pytest.importorskip("torch")
    from blepos_edge.training.export import export
    from blepos_edge.training.train import TRAINERS

    trainer = TRAINERS[method](site, effort=0.01)
    trainer.fit([simulated(site, 30)])
    card = Card(method, 0.0, list(site.anchors), trainer.settings)
    (tmp_path / "model.onnx").write_bytes(export(trainer.network, trainer.input_size, card))
    inputs = torch.randn(37, trainer.input_size)
    with torch.no_grad():
        expected = trainer.network(inputs).numpy()
    np.testing.assert_allclose(
        load_model(tmp_path / "model.onnx").cpu.run(inputs.numpy()), expected, rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize(
    "key, value, message",
    [
        ("format_version", "2", "Upgrade blepos-edge"),
        ("method", "astrology", 'no method "astrology"'),
        ("anchors", "oops", "lacks the metadata"),
        ("settings", json.dumps({}), "the model is damaged"),
    ],
)
def test_bad_metadata_is_refused(site, walk_path, model_path, tmp_path, key, value, message):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(str(model_path))
    onnx.helper.set_model_props(model, {**{entry.key: entry.value for entry in model.metadata_props}, key: value})
    onnx.save(model, str(tmp_path / "edited.onnx"))
    assert message in blepos("evaluate", site.path, walk_path, "--model", tmp_path / "edited.onnx", status=2).stderr
