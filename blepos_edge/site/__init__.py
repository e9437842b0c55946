"""A site as every part sees it: its anchors, tags and settings, and the shapes on its floor."""

from blepos_edge.site.layout import Anchor, Receiver, Site, Zone
from blepos_edge.site.settings import Mqtt, Positioning
from blepos_edge.site.tags import Tag, TagList

__all__ = ["Anchor", "Mqtt", "Positioning", "Receiver", "Site", "Tag", "TagList", "Zone"]
