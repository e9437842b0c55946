"""The model file: one ONNX network, with all else that its method needs in the metadata."""

import json
import logging
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.inference.cpu import OnnxRuntimeBackend
from blepos_edge.site import Anchor, Site
from blepos_edge.site.layout import MAX_SHIFT_M

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MAX_TURN_DEG = 8.0  # an anchor that has turned further is another to a model; two calibrations differ by less
MAX_FILE_BYTES = 200_000_000


class Card(NamedTuple):
    """What a model file says about its network."""

    method: str
    validation_error_m: float
    anchors: List[Anchor]  # in the order of the network's inputs
    settings: Dict[str, Any]  # the method's own, among them the filter settings that it was trained with
    # Models of release 0.1.0 have neither of these. With that release, newer models still load.
    tag_height_m: Optional[float] = None  # at which its network expects the tags
    fitted: Optional[List[Anchor]] = None  # to the survey, where `anchors` are as they were entered

    def fitted_anchors(self, site: Site) -> List[Anchor]:
        """The site file's, but with the fitted values of each anchor whose entry has not changed since the training."""
        fitted = dict(zip(self.anchors, self.fitted or ()))
        return [fitted.get(anchor._replace(floor=None), anchor) for anchor in site.anchors]

    def to_metadata(self) -> Dict[str, str]:
        return {
            "format_version": str(FORMAT_VERSION),
            "method": self.method,
            "validation_error_m": f"{self.validation_error_m:.3f}",
            "anchors": json.dumps(_entries(self.anchors)),
            "settings": json.dumps(self.settings, allow_nan=False),
            "tag_height_m": json.dumps(self.tag_height_m),
            "calibration": json.dumps(self.fitted and _entries(self.fitted), allow_nan=False),
        }

    @classmethod
    def from_metadata(cls, metadata: Dict[str, str]) -> "Card":
        height_m = json.loads(metadata.get("tag_height_m", "null"))
        fitted = json.loads(metadata.get("calibration", "null"))
        return cls(
            method=metadata["method"],
            validation_error_m=float(metadata["validation_error_m"]),
            anchors=_anchors(json.loads(metadata["anchors"])),
            settings=json.loads(metadata["settings"]),
            tag_height_m=None if height_m is None else float(height_m),
            fitted=None if fitted is None else _anchors(fitted),
        )


def _entries(anchors: List[Anchor]) -> List[Dict[str, Any]]:
    """A model is of one floor, so its anchors name none."""
    return [{key: value for key, value in anchor._asdict().items() if key != "floor"} for anchor in anchors]


def _anchors(entries: List[Dict[str, Any]]) -> List[Anchor]:
    return [Anchor(**{**entry, "position_m": tuple(entry["position_m"])}) for entry in entries]


class Model(NamedTuple):
    path: Path
    onnx_bytes: bytes
    card: Card
    cpu: OnnxRuntimeBackend


def unusable(path: Path, problem: str) -> UserError:
    return UserError(f"{path}: {problem}. Make a model with `blepos train`, or go without one: --model none")


def load_model(path: Path) -> Model:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise unusable(path, f"a model can have at most {MAX_FILE_BYTES} bytes")
        return parse_model(path, path.read_bytes())
    except OSError as error:
        raise unusable(path, f"cannot read the model: {error.strerror}") from error


def parse_model(path: Path, onnx_bytes: bytes) -> Model:
    try:
        cpu = OnnxRuntimeBackend(onnx_bytes)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        raise unusable(path, "this is not a whole ONNX model with one input and one output") from error
    version = cpu.metadata.get("format_version", "")
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise UserError(
            f"{path}: the model has format {version}, and this release reads {FORMAT_VERSION}. Upgrade blepos-edge."
        )
    try:
        return Model(path, onnx_bytes, Card.from_metadata(cpu.metadata), cpu)
    except (KeyError, TypeError, ValueError) as error:
        raise unusable(path, "this ONNX file lacks the metadata of a blepos-edge model") from error


def match_anchors(model: Model, site: Site) -> np.ndarray:
    """For each of the site's anchors, its index in the model, or -1 if it counts as silent for the model."""
    trained = model.card.anchors
    indices = np.array([_find(anchor, model.card) for anchor in site.anchors], np.int32)
    lost = [anchor.id for index, anchor in enumerate(trained) if index not in indices]
    if 2 * len(lost) >= len(trained):
        problem = f"the model is for other anchors: {len(lost)} of its {len(trained)} were moved, turned or removed"
        raise unusable(model.path, f"{problem} ({', '.join(lost)})")
    added = [anchor_id for anchor_id in site.anchor_ids if anchor_id not in [anchor.id for anchor in trained]]
    for ids, what in ((lost, "were moved, turned or removed since it was trained"), (added, "it was not trained with")):
        if ids:
            log.warning("%s: the model goes without these anchors, which %s: %s", model.path, what, ", ".join(ids))
    return indices


def _find(anchor: Anchor, card: Card) -> int:
    for index, trained in enumerate(card.anchors):
        if (trained.id, trained.angles) == (anchor.id, anchor.angles):
            moved = np.linalg.norm(np.subtract(trained.position_m, anchor.position_m)) > MAX_SHIFT_M
            return -1 if moved or _has_turned(anchor, card, index) else index
    return -1


def _has_turned(anchor: Anchor, card: Card, index: int) -> bool:
    """The site file may hold the orientation that was entered or the one that was fitted, and mean the same anchor."""
    if not anchor.angles or not card.fitted:
        return False
    known = (card.anchors[index], card.fitted[index])
    return min(map(anchor.turn_from_deg, known)) > MAX_TURN_DEG
