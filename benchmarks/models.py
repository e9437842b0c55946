"""Models of the example site, trained on a simulated survey. They are kept, so that a Jetson needs no PyTorch.

Delete one, and the next benchmark that needs it trains it again.
"""

import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Optional

from harness import BLEPOS

from blepos_edge.simulation.rig import EXAMPLE_SITE

METHODS = ("geometry", "fusion", "cnn-attention", "autoencoder")
FOLDER = Path(__file__).resolve().with_name("example-models")


def example_model(method: str, folder: Path) -> Optional[str]:
    """The value for --model: a file in `folder`, trained now if need be. None if that would need PyTorch."""
    path = folder.resolve() / f"{method}.onnx"
    if method == "geometry":
        return "none"
    if not path.exists() and not importlib.util.find_spec("torch"):
        print(f"{method} is left out: {path} is not there. Copy it from a machine that has PyTorch.", file=sys.stderr)
        return None
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(suffix=".csv") as survey:
            _blepos("simulate", EXAMPLE_SITE, "--out", survey.name)
            _blepos("train", EXAMPLE_SITE, survey.name, "--out", path, "--method", method)
    return str(path)


def _blepos(*arguments: object) -> None:
    subprocess.run([*BLEPOS, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
