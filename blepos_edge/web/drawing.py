"""What a page draws of a site. Ports, tags' addresses and the broker's settings stay here."""

import hashlib
import json
import mimetypes
from typing import Any, Dict, NamedTuple

from blepos_edge.base.errors import UserError
from blepos_edge.site import Anchor, Site


class Plan(NamedTuple):
    content_type: str
    content: bytes


class Drawing(NamedTuple):
    description: Dict[str, Any]
    plans: Dict[int, Plan]  # by floor
    version: str  # changes with either


def read_plans(site: Site) -> Dict[int, Plan]:
    images = {index: floor.plan.image for index, floor in enumerate(site.floors) if floor.plan}
    try:
        return {
            index: Plan(mimetypes.guess_type(str(image))[0] or "image/webp", image.read_bytes())
            for index, image in images.items()
        }
    except OSError as error:
        key = "floor, plan.image" if site.floor_names else "floor_plan.image"
        raise UserError(f"{site.path}: {key}: cannot read {error.filename}: {error.strerror}.") from error


def draw(site: Site) -> Drawing:
    description, plans = _describe(site), read_plans(site)
    parts = [json.dumps(description).encode(), *(plan.content for plan in plans.values())]
    version = hashlib.sha256(b"".join(parts)).hexdigest()[:12]
    return Drawing({**description, "version": version}, plans, version)


def _describe(site: Site) -> Dict[str, Any]:
    return {
        "name": site.name,
        "box": site.box_m.tolist(),
        "floors": [_describe_floor(site, index) for index in range(len(site.floors))],
        "absent_after_s": site.positioning.usual_absent_after_s,
        "labels": site.tags.labels,
    }


def _describe_floor(site: Site, index: int) -> Dict[str, Any]:
    floor = site.floors[index]
    box_m = [floor.outline_m.min(axis=0).tolist(), floor.outline_m.max(axis=0).tolist()]
    zones = [zone for zone in site.zones if site.floor_of(zone) == index]
    return {
        "name": floor.name,
        "outline": floor.outline_m.tolist(),
        "zones": [{"name": zone.name, "outline": zone.outline_m.tolist()} for zone in zones],
        "walls": [wall.line_m.tolist() for wall in site.all_walls if site.floor_of(wall) == index],
        "anchors": [_describe_anchor(anchor) for anchor in site.anchors if site.floor_of(anchor) == index],
        "plan": floor.plan and (box_m if floor.plan.corners_m is None else floor.plan.corners_m.tolist()),
        "plan_name": floor.plan and floor.plan.image.name,
    }


def _describe_anchor(anchor: Anchor) -> Dict[str, Any]:
    flat = abs(anchor.pitch_deg) >= 60
    facing = anchor.axes[2 if flat else 0, :2].tolist() if anchor.angles else None
    return {"id": anchor.id, "at": anchor.position_m[:2], "facing": facing, "flat": flat}
