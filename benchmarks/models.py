"""Models of the example site for the speed benchmarks. Their cost does not depend on how well they were trained."""

import importlib.util
import subprocess
import sys
from pathlib import Path
from typing import Optional

from harness import BLEPOS

from blepos_edge.simulation.rig import EXAMPLE_SITE

METHODS = ("geometry", "fusion", "cnn-attention", "autoencoder")
FOLDER = Path("results/models")


def example_model(method: str, folder: Path) -> Optional[str]:
    """The value for --model: a file in `folder`, trained now if need be. None if that would need PyTorch."""
    path, survey = folder.resolve() / f"{method}.onnx", folder / "survey.csv"
    if method == "geometry":
        return "none"
    if not path.exists() and not importlib.util.find_spec("torch"):
        print(f"{method} is left out: {path} is not there. Copy it from a machine that has PyTorch.", file=sys.stderr)
        return None
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        for words in (
            ["simulate", "--out", survey],
            ["train", survey, "--out", path, "--method", method, "--effort", 0.2],
        ):
            subprocess.run(
                [*BLEPOS, words[0], str(EXAMPLE_SITE), *map(str, words[1:])], check=True, stdout=subprocess.DEVNULL
            )
    return str(path)
