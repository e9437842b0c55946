"""What users stored with a release opens whole in every later one.

Each folder of released/ holds what that release's own `simulate`, `calibrate` and `train` wrote for the example site.
Never write those files again.
"""

import json
from pathlib import Path

import pytest
from models import METHODS
from support import blepos

from blepos_edge.config.load import load_site

FIRST = Path(__file__).parent / "released/0.1.0"
ERRORS_THEN_M = {"geometry": 0.36, "fusion": 0.22, "cnn-attention": 0.32, "autoencoder": 1.09}  # by its own `evaluate`


@pytest.mark.parametrize("method", METHODS)
def test_a_site_file_a_recording_and_each_model_serve_as_well_as_they_did(method):
    model = "none" if method == "geometry" else FIRST / f"{method}.onnx"
    done = blepos("evaluate", FIRST / "site.toml", FIRST / "walk.csv.gz", "--model", model, "--json")
    result = json.loads(done.stdout)
    assert (result["method"], result["coverage"], done.stderr) == (method, 1, "")
    assert result["mean_m"] < 1.1 * ERRORS_THEN_M[method]


def test_a_site_file_keeps_the_meaning_of_its_keys():
    site = load_site(FIRST / "site.toml")
    assert [receiver.options for receiver in site.receivers] == [
        {"baud": 1_000_000, "flow_control": False, "board_id": "6C1DEBA097F3"},
        {"board": "BRD4185A", "cte": "connectionless", "spacing_mm": 38},
    ]
    assert site.outputs == {"home_assistant": {"every_s": 5}} and site.height_of_m(b"ccf957970001") == 0.5
    assert "method fusion, on onnxruntime" in blepos("check", FIRST / "site.toml").stdout
