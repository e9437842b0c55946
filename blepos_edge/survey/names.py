"""What a tag is called where people read it."""

from blepos_edge.site import Site


def name_of(site: Site, tag_id: bytes) -> str:
    """That under which it is published: its name, or else its id."""
    tag = site.tags.find(tag_id)
    return tag.name if tag and tag.name else tag_id.decode()
