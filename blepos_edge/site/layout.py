"""What a site file describes, once it has been checked. Fields are named after its keys, and hold their defaults."""

from pathlib import Path
from typing import Any, List, Mapping, NamedTuple, Optional, Tuple

import numpy as np

from blepos_edge.site.settings import FloorPlan, Mqtt, Positioning
from blepos_edge.site.tags import TagList

ANGLE_CONVENTIONS = ("direct", "spherical", "polar")


class Anchor(NamedTuple):
    id: str
    position_m: Tuple[float, float, float]
    angles: Optional[str] = None  # the convention of its angles; None if it gives only RSSI
    yaw_deg: float = 0.0
    pitch_deg: float = 0.0
    roll_deg: float = 0.0
    rssi_1m_dbm: float = -59.0  # the usual figure for a 0 dBm beacon
    path_loss_exponent: float = 2.2  # 2 is free space; furnished rooms lose a little more
    rssi_noise_db: Optional[float] = None  # the noises' defaults belong to the radio model
    azimuth_noise_deg: Optional[float] = None
    elevation_noise_deg: Optional[float] = None
    beacon: Optional[str] = None  # the id that it advertises, for receivers that ride on tags

    @property
    def axes(self) -> np.ndarray:
        """The anchor's forward, right and up, as rows of unit vectors in the site's frame.

        A positive roll turns it clockwise as seen from behind, so that its right side dips.
        """
        yaw, pitch, roll = np.radians([self.yaw_deg, self.pitch_deg, self.roll_deg])
        forward = np.array([np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)])
        right = np.array([np.sin(yaw), -np.cos(yaw), 0.0])
        up = np.cross(right, forward)
        return np.array([forward, np.cos(roll) * right - np.sin(roll) * up, np.sin(roll) * right + np.cos(roll) * up])

    def turn_from_deg(self, other: "Anchor") -> float:
        """The angle of the one rotation that takes the other's orientation to this one's."""
        cosine = (np.trace(self.axes.T @ other.axes) - 1) / 2
        return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))

    def with_axes(self, axes: np.ndarray) -> "Anchor":
        """This anchor, turned to have these `axes`. Facing straight down or up, it keeps its roll."""
        forward, right, up = axes
        pitch = np.arcsin(np.clip(forward[2], -1, 1))
        if np.hypot(*forward[:2]) > 1e-6:
            yaw, roll = np.arctan2(forward[1], forward[0]), np.arctan2(-right[2], up[2])
        else:
            roll = np.radians(self.roll_deg)
            level_right = np.cos(roll) * right + np.sin(roll) * up
            yaw = np.arctan2(level_right[0], -level_right[1])
        yaw_deg, pitch_deg, roll_deg = np.degrees([yaw, pitch, roll]).tolist()
        return self._replace(yaw_deg=yaw_deg % 360, pitch_deg=pitch_deg, roll_deg=roll_deg)


class Receiver(NamedTuple):
    port: str  # empty for a protocol that has none
    protocol: str
    anchor: Optional[str] = None  # it sits at an anchor,
    tag: Optional[str] = None  # or it rides on the tag with this id
    use: Optional[str] = None  # "angles" or "rssi", to take only that from it
    options: Mapping[str, Any] = {}  # the keys that its protocol declares, as far as they were given


class Zone(NamedTuple):
    name: str
    outline_m: np.ndarray  # (corners, 2)


class Site(NamedTuple):
    path: Path
    name: str
    outline_m: np.ndarray  # (corners, 2)
    tag_height_m: float
    anchors: Tuple[Anchor, ...]
    receivers: Tuple[Receiver, ...] = ()
    tags: TagList = TagList(())
    zones: Tuple[Zone, ...] = ()
    positioning: Positioning = Positioning()
    mqtt: Mqtt = Mqtt()
    outputs: Mapping[str, Mapping[str, Any]] = {}  # the tables that switch an output on, by name
    floor_plan: Optional[FloorPlan] = None

    @property
    def anchor_ids(self) -> List[str]:
        return [anchor.id for anchor in self.anchors]

    @property
    def tag_heights_m(self) -> List[float]:
        """Every height at which a tag may be carried, in rising order."""
        return sorted({self.tag_height_m, *(tag.height_m for tag in self.tags if tag.height_m is not None)})

    def model_path(self, choice: Optional[str]) -> Optional[Path]:
        """The model that a user has chosen: a file, "none" for geometry, or by default the site file's."""
        if choice is None:
            return self.positioning.model
        return None if choice == "none" else Path(choice)

    def height_of_m(self, tag_id: bytes) -> float:
        tag = self.tags.find(tag_id)
        return self.tag_height_m if not tag or tag.height_m is None else tag.height_m
