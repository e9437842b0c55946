"""The model file: one ONNX network, with all else that its method needs in the metadata."""

import base64
import hashlib
import json
import logging
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.inference.cpu import OnnxRuntimeBackend
from blepos_edge.site import Anchor, Site
from blepos_edge.site.layout import MAX_SHIFT_M, RADIO_KEYS
from blepos_edge.site.shadowing import Shadowing, parse_shadowing

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MAX_TURN_DEG = 8.0  # an anchor that has turned further is another to a model; two calibrations differ by less
MAX_FILE_BYTES = 200_000_000


class Building(NamedTuple):
    """What the training learnt of the building itself."""

    entered: str  # the `digest` of the site that it began with
    values: Dict[str, float]  # by the keys of the site file
    shadowing: Optional[Shadowing]  # None if it kept the site's

    @staticmethod
    def digest(site: Site) -> str:
        digest = hashlib.sha256(repr([float(getattr(site, key)) for key in RADIO_KEYS]).encode())
        digest.update(site.shadowing.shadows_db.tobytes() if site.shadowing else b"")
        return digest.hexdigest()

    @classmethod
    def learnt(cls, entered: Site, fitted: Site) -> "Building":
        values = {key: getattr(fitted, key) for key in RADIO_KEYS}
        return cls(cls.digest(entered), values, None if fitted.shadowing is entered.shadowing else fitted.shadowing)

    def to_json(self) -> Dict[str, Any]:
        shadowing = base64.b64encode(self.shadowing.to_bytes()).decode() if self.shadowing else None
        return {"entered": self.entered, **self.values, "shadowing": shadowing}

    @classmethod
    def from_json(cls, entry: Dict[str, Any]) -> "Building":
        shadowing = parse_shadowing(base64.b64decode(entry["shadowing"])) if entry["shadowing"] else None
        return cls(entry["entered"], {key: float(entry[key]) for key in RADIO_KEYS}, shadowing)


class Card(NamedTuple):
    """What a model file says about its network."""

    method: str
    validation_error_m: float
    anchors: List[Anchor]  # in the order of the network's inputs
    settings: Dict[str, Any]  # the method's own, among them the filter settings that it was trained with
    # Models of release 0.1.0 have none of these. With that release, newer models still load.
    tag_height_m: Optional[float] = None  # at which its network expects the tags
    fitted: Optional[List[Anchor]] = None  # to the survey, where `anchors` are as they were entered
    floors: Optional[List[str]] = None  # from the lowest up, if it has several
    building: Optional[Building] = None

    def calibrated(self, site: Site) -> Site:
        """The site with what the training learnt, as far as its entries have not changed since."""
        fitted = dict(zip(self.anchors, self.fitted or ()))
        anchors = [
            fitted.get(anchor if self.floors else anchor._replace(floor=None), anchor)._replace(floor=anchor.floor)
            for anchor in site.anchors
        ]
        if self.building and self.building.entered == Building.digest(site):
            site = site._replace(shadowing=self.building.shadowing or site.shadowing)
            site = site._replace(**self.building.values)  # type: ignore[arg-type]
        return site._replace(anchors=tuple(anchors))

    def to_metadata(self) -> Dict[str, str]:
        return {
            "format_version": str(FORMAT_VERSION),
            "method": self.method,
            "validation_error_m": f"{self.validation_error_m:.3f}",
            "anchors": json.dumps(self._entries(self.anchors)),
            "settings": json.dumps(self.settings, allow_nan=False),
            "tag_height_m": json.dumps(self.tag_height_m),
            "calibration": json.dumps(self.fitted and self._entries(self.fitted), allow_nan=False),
            "floors": json.dumps(self.floors),
            "building": json.dumps(self.building and self.building.to_json()),
        }

    def _entries(self, anchors: List[Anchor]) -> List[Dict[str, Any]]:
        """In a model of one floor, the anchors name none."""
        return [
            {key: value for key, value in anchor._asdict().items() if self.floors or key != "floor"}
            for anchor in anchors
        ]

    @classmethod
    def from_metadata(cls, metadata: Dict[str, str]) -> "Card":
        height_m = json.loads(metadata.get("tag_height_m", "null"))
        fitted = json.loads(metadata.get("calibration", "null"))
        building = json.loads(metadata.get("building", "null"))
        return cls(
            method=metadata["method"],
            validation_error_m=float(metadata["validation_error_m"]),
            anchors=_anchors(json.loads(metadata["anchors"])),
            settings=json.loads(metadata["settings"]),
            tag_height_m=None if height_m is None else float(height_m),
            fitted=None if fitted is None else _anchors(fitted),
            floors=json.loads(metadata.get("floors", "null")),
            building=None if building is None else Building.from_json(building),
        )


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
            moved |= trained.floor not in (None, anchor.floor)
            return -1 if moved or _has_turned(anchor, card, index) else index
    return -1


def _has_turned(anchor: Anchor, card: Card, index: int) -> bool:
    """The site file may hold the orientation that was entered or the one that was fitted, and mean the same anchor."""
    if not anchor.angles or not card.fitted:
        return False
    known = (card.anchors[index], card.fitted[index])
    return min(map(anchor.turn_from_deg, known)) > MAX_TURN_DEG
