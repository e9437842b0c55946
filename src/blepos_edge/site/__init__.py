"""A site: its file, its anchors and tags, and the shapes on its floor."""

from blepos_edge.site.file import load_site
from blepos_edge.site.layout import Anchor, HomeAssistant, Mqtt, Positioning, Receiver, Site, Zone
from blepos_edge.site.tags import Tag, TagList

__all__ = ["Anchor", "HomeAssistant", "Mqtt", "Positioning", "Receiver", "Site", "Tag", "TagList", "Zone", "load_site"]
