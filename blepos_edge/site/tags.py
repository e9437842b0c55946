"""The tags that a site lists, by id or by a pattern with *."""

import re
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence

from blepos_edge.data.reports import listed_id
from blepos_edge.site.patterns import to_regex


class Tag(NamedTuple):
    id: str  # spelt as by `canonical_id`, or with * as by `canonical_pattern`
    name: Optional[str] = None
    height_m: Optional[float] = None  # None: the site's tag_height_m
    max_speed_m_s: float = 1.5  # a brisk walk
    irk: Optional[bytes] = None  # the identity resolving key of a phone or watch; a secret
    label: Optional[str] = None  # for people to read
    absent_after_s: Optional[float] = None  # None: the site's


class TagList:
    """Finds the entry that an id falls under: its own, or else the first pattern that matches it."""

    def __init__(self, tags: Sequence[Tag]) -> None:
        self._tags = tuple(tags)
        self.by_id = {tag.id.encode(): tag for tag in tags if "*" not in tag.id}
        self.patterns = [tag for tag in tags if "*" in tag.id]
        choices = [f"(?P<entry{index}>{to_regex(tag.id)})" for index, tag in enumerate(self.patterns)]
        self._match = re.compile(f"(?=.)(?:{'|'.join(choices) or '(?!)'})".encode(), re.IGNORECASE).match

    def __len__(self) -> int:
        return len(self._tags)

    def __iter__(self) -> Iterator[Tag]:
        return iter(self._tags)

    def find(self, tag_id: bytes) -> Optional[Tag]:
        if tag_id in self.by_id:
            return self.by_id[tag_id]
        match = self._match(tag_id)
        return self.patterns[int(str(match.lastgroup)[len("entry") :])] if match else None

    @property
    def labels(self) -> Dict[str, str]:
        """By the name under which each tag is published."""
        return {tag.name or tag.id: tag.label for tag in self._tags if tag.label}

    def id_of(self, name_or_id: str) -> Optional[bytes]:
        """The id of the listed tag that a user calls this."""
        named = [tag.id for tag in self._tags if tag.name == name_or_id]
        try:
            tag_id = (named[0] if named else listed_id(name_or_id)).encode()
        except ValueError:
            return None
        return tag_id if self.find(tag_id) else None

    def lists(self, tag_ids: Sequence[bytes]) -> List[bool]:
        """Whether each id is listed. Nothing is remembered of those that are not."""
        by_id, match = self.by_id, self._match
        return [tag_id in by_id or match(tag_id) is not None for tag_id in tag_ids]
