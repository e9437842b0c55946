"""A site as every part sees it: its anchors, tags and settings, and the shapes on its floors."""

from blepos_edge.site.layout import NOWHERE, Anchor, Floor, Receiver, Site, Wall, Zone
from blepos_edge.site.settings import Mqtt, Positioning
from blepos_edge.site.tags import Tag, TagList

__all__ = ["NOWHERE", "Anchor", "Floor", "Mqtt", "Positioning", "Receiver", "Site", "Tag", "TagList", "Wall", "Zone"]
