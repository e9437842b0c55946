"""What a site file describes, once it has been checked. Fields are named after its keys, and hold their defaults."""

from pathlib import Path
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Tuple, Union

import numpy as np

from blepos_edge.data.recording import Names
from blepos_edge.site.outline import area_m2, depths_m
from blepos_edge.site.settings import FloorPlan, History, Mqtt, Positioning
from blepos_edge.site.shadowing import Shadowing
from blepos_edge.site.tags import TagList

ANGLE_CONVENTIONS = ("direct", "spherical", "polar")
MAX_SHIFT_M = 0.25  # an anchor that has moved further than this is another anchor to all that was learnt of it
RADIO_KEYS = ("wall_loss_db", "floor_loss_db", "sensitivity_dbm")  # of [site]
NOWHERE = -1  # in the place of an index: in no zone, on no floor or in no cell


class Anchor(NamedTuple):
    id: str
    position_m: Tuple[float, float, float]  # z is above its own floor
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
    floor: Optional[str] = None  # here and below, None in a site of one floor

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

    @property
    def place(self) -> str:
        """Where its reports come from, for people to read."""
        return self.port or f"{self.protocol} node {self.options.get('node')}"


class Floor(NamedTuple):
    outline_m: np.ndarray  # (corners, 2)
    name: Optional[str] = None  # None in a site without [[floor]]
    level_m: float = 0.0
    plan: Optional[FloorPlan] = None


class Zone(NamedTuple):
    name: str
    outline_m: np.ndarray  # (corners, 2)
    floor: Optional[str] = None
    walls: bool = False  # whether it is a room


class Wall(NamedTuple):
    line_m: np.ndarray  # (corners, 2)
    floor: Optional[str] = None
    loss_db: Optional[float] = None  # None: the site's wall_loss_db
    height_m: Optional[float] = None  # None: up to the ceiling


class Site(NamedTuple):
    path: Path
    name: str
    floors: Tuple[Floor, ...]  # from the lowest up; everywhere else, a floor is an index into these
    tag_height_m: float
    anchors: Tuple[Anchor, ...]
    receivers: Tuple[Receiver, ...] = ()
    tags: TagList = TagList(())
    zones: Tuple[Zone, ...] = ()
    positioning: Positioning = Positioning()
    mqtt: Mqtt = Mqtt()
    outputs: Mapping[str, Mapping[str, Any]] = {}  # the tables that switch an output on, by name
    walls: Tuple[Wall, ...] = ()
    wall_loss_db: float = 7.0  # of an inside wall of brick
    floor_loss_db: float = 8.0  # of a floor of timber or thin concrete
    sensitivity_dbm: float = -92.0  # where half of the packets are heard; above a data sheet's, since signals fade
    shadowing: Optional[Shadowing] = None
    history: Optional[History] = None

    @property
    def anchor_ids(self) -> List[str]:
        return [anchor.id for anchor in self.anchors]

    @property
    def floor_names(self) -> List[str]:
        """There are none in a site without [[floor]]."""
        return [floor.name for floor in self.floors if floor.name]

    @property
    def names(self) -> Names:
        return Names(self.anchor_ids, self.floor_names, [zone.name for zone in self.zones])

    @property
    def box_m(self) -> np.ndarray:
        """The bottom left and the top right of all the floors together."""
        corners_m = np.concatenate([floor.outline_m for floor in self.floors])
        return np.array([corners_m.min(axis=0), corners_m.max(axis=0)])

    @property
    def all_walls(self) -> List[Wall]:
        """The walls that are listed, and then the rooms' outlines as walls."""
        rooms = [zone for zone in self.zones if zone.walls]
        return [*self.walls, *(Wall(np.vstack([room.outline_m, room.outline_m[0]]), room.floor) for room in rooms)]

    def outside_m(self, places_m: np.ndarray) -> np.ndarray:
        """How far each of the (places, 2) is outside every floor's outline; negative inside one."""
        places_m = np.ascontiguousarray(places_m, float)
        return -np.max([depths_m(floor.outline_m, places_m) for floor in self.floors], axis=0)

    def zones_at(self, places_m: np.ndarray, floor: np.ndarray) -> np.ndarray:
        """The smallest zone that holds each of the (places, 2)."""
        found = np.full(len(places_m), NOWHERE)
        for index, zone in sorted(enumerate(self.zones), key=lambda pair: -area_m2(pair[1].outline_m)):
            in_box = (places_m >= zone.outline_m.min(axis=0)) & (places_m <= zone.outline_m.max(axis=0))
            near = np.flatnonzero(in_box.all(axis=1) & (floor == self.floor_of(zone)))
            found[near[depths_m(zone.outline_m, places_m[near]) >= 0]] = index
        return found

    def floor_of(self, thing: Union[Anchor, Zone, Wall]) -> int:
        return self.floor_names.index(thing.floor) if thing.floor else 0

    def place_of_m(self, anchor: Anchor) -> np.ndarray:
        """Its x, y and z, with z on the scale of the floors' levels."""
        return np.add(anchor.position_m, [0, 0, self.floors[self.floor_of(anchor)].level_m])

    @property
    def shadowed_rows(self) -> Dict[str, int]:
        """By anchor id, the rows of the shadowing map that still hold, as their anchors have not moved."""
        if not self.shadowing:
            return {}
        rows = {anchor_id: row for row, anchor_id in enumerate(self.shadowing.anchor_ids.tolist())}
        return {
            anchor.id: rows[anchor.id]
            for anchor in self.anchors
            if anchor.id in rows
            and np.linalg.norm(self.place_of_m(anchor) - self.shadowing.anchors_m[rows[anchor.id]]) <= MAX_SHIFT_M
        }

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
