"""A shadowing map: how much quieter than the radio model says each anchor hears a tag, at each place of a site.

`calibrate` learns it. It lies beside the site file, as a NumPy archive of the fields below and `format_version`.
"""

import io
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple, Optional

import numpy as np

from blepos_edge.base.errors import UserError

FORMAT_VERSION = 1
MAX_BYTES = 500_000_000  # unpacked


class Shadowing(NamedTuple):
    anchor_ids: np.ndarray  # (anchors,)
    anchors_m: np.ndarray  # (anchors, 3), where they were; z is on the scale of the floors' levels
    places_m: np.ndarray  # (places, 3); z is the level of the place's floor
    reach_m: float  # a place stands for those that are nearest to it, up to this distance
    shadows_db: np.ndarray  # int8 (anchors, places); negative where an anchor hears better
    path: Optional[Path] = None  # from which it was read

    def to_bytes(self) -> bytes:
        archive = io.BytesIO()
        fields = {name: value for name, value in self._asdict().items() if name != "path"}
        np.savez_compressed(archive, format_version=FORMAT_VERSION, **fields)
        return archive.getvalue()


def read_shadowing(path: Path) -> Shadowing:
    try:
        return parse_shadowing(path.read_bytes())._replace(path=path)
    except OSError as error:
        problem = f"cannot read the shadowing map: {error.strerror}. Copy it along with its site file"
    except ValueError as error:
        problem = f"{error}. Run `blepos calibrate` again"
    raise UserError(f"{path}: {problem}, or remove the key shadowing from [site].")


def parse_shadowing(content: bytes) -> Shadowing:
    """Raises ValueError."""
    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_BYTES:
            raise ValueError(f"a shadowing map can have at most {MAX_BYTES} bytes")
        archive = np.load(io.BytesIO(content))
        if archive["format_version"] != FORMAT_VERSION:
            raise ValueError(f"the map has format {archive['format_version']}, and this release reads {FORMAT_VERSION}")
        anchor_count, place_count = archive["shadows_db"].shape
        return Shadowing(
            anchor_ids=archive["anchor_ids"].astype(str).reshape(anchor_count),
            anchors_m=archive["anchors_m"].astype(float).reshape(anchor_count, 3),
            places_m=archive["places_m"].astype(float).reshape(place_count, 3),
            reach_m=float(archive["reach_m"]),
            shadows_db=archive["shadows_db"].astype(np.int8),
        )
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise ValueError("this is not a whole shadowing map") from error
