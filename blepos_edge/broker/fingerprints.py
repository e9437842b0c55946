"""Short digests of a site's parts, by which two programs can tell whether they have read the same site file."""

import hashlib
import json
from pathlib import Path
from typing import Any, Dict, List, Mapping

import numpy as np

from blepos_edge.site import Site, TagList

_OF_ONE_MACHINE = ("path", "mqtt", "outputs", "history")  # these may well differ in a copy on a laptop


def fingerprints(site: Site) -> Dict[str, str]:
    parts = {name: part for name, part in site._asdict().items() if name not in _OF_ONE_MACHINE}
    texts = {name: json.dumps(part, default=_plain, sort_keys=True) for name, part in parts.items()}
    return {name: hashlib.sha256(text.encode()).hexdigest()[:8] for name, text in texts.items()}


def differing_parts(ours: Mapping[str, str], theirs: Mapping[str, str]) -> List[str]:
    return [name for name, fingerprint in ours.items() if theirs.get(name, fingerprint) != fingerprint]


def _plain(value: Any) -> Any:
    """Whatever else JSON cannot hold is left out, and with it the tags' keys."""
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if isinstance(value, TagList):
        return list(value)
    return value.name if isinstance(value, Path) else None
