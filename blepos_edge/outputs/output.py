"""The seam for results: what an output is."""

import abc
from typing import Any, Dict, Mapping, Optional

from blepos_edge.broker.publisher import Publisher
from blepos_edge.data.health import Health
from blepos_edge.data.positions import Changes
from blepos_edge.site import Site
from blepos_edge.site.values import Keys


class Output(abc.ABC):
    """Takes what the daemon has found. Its calls come from the daemon's loop, so none may wait."""

    table: Optional[str] = None  # the table of the site file that switches it on; None if it is always on
    keys: Keys = {}  # that its table may have

    def __init__(self, site: Site, settings: Mapping[str, Any], publisher: Publisher) -> None:  # noqa: B027
        """settings: the checked keys of its table. publisher: the daemon's way to the broker, not yet connected."""

    @abc.abstractmethod
    def publish(self, changes: Changes, epoch_s: float) -> None:
        """Take what a window changed, even if that is nothing. Adding `epoch_s` to its times makes them Unix times."""

    def publish_health(self, health: Health) -> None:  # noqa: B027
        """Take the daemon's health, every few seconds."""

    def follow(self, site: Site) -> None:  # noqa: B027
        """Take up a changed site. If its own table has changed, it is withdrawn and made again instead."""

    def withdraw(self) -> None:  # noqa: B027
        """It is switched off for good, and should clear what it has retained. `close` follows."""

    def close(self) -> None:  # noqa: B027
        """The daemon stops."""

    @classmethod
    def topic_groups(cls, site: Site, settings: Mapping[str, Any]) -> Dict[str, str]:
        """The topic filters that the broker must allow it, each with a topic under it on which `doctor` may try."""
        return {}
