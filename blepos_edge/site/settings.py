"""The tables of a site file that tune the daemon. Fields are named after their keys, and hold their defaults."""

from pathlib import Path
from typing import NamedTuple, Optional

import numpy as np

LEAST_ABSENT_AFTER_S = 30.0  # for a tag whose own interval decides


class Positioning(NamedTuple):
    model: Optional[Path] = None
    backend: str = "auto"
    window_ms: float = 100.0
    absent_after_s: Optional[float] = None  # None: by each tag's own interval
    askew_after_s: float = 120.0

    @property
    def window_s(self) -> float:
        return self.window_ms / 1000

    @property
    def usual_absent_after_s(self) -> float:
        """That of a quick tag with none of its own."""
        return self.absent_after_s or LEAST_ABSENT_AFTER_S


class Mqtt(NamedTuple):
    host: str = "localhost"
    port: int = 1883
    topic_prefix: str = "blepos"
    keepalive_s: int = 15
    health_every_s: float = 2.0
    username: Optional[str] = None
    password_file: Optional[Path] = None
    tls: bool = False
    ca_file: Optional[Path] = None
    cert_file: Optional[Path] = None
    key_file: Optional[Path] = None


class FloorPlan(NamedTuple):
    image: Path
    corners_m: Optional[np.ndarray] = None  # of the image: bottom left, top right. None: those of the outline's box


class History(NamedTuple):
    keep_days: float = 30.0
    max_mb: float = 1000.0
    file: Optional[Path] = None  # None: in the folder of the saved state
