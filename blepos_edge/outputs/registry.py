"""The outputs that the daemon can have, and those that it has."""

import importlib
from typing import Any, Callable, Dict, List, Mapping, Optional, Tuple, Type

from blepos_edge.broker.publisher import Publisher
from blepos_edge.data.health import Health
from blepos_edge.data.positions import Changes, State
from blepos_edge.outputs.output import Output
from blepos_edge.site import Site

MODULES = (  # in this folder; each declares an OUTPUT. They are served in this order, so positions go first.
    "mqtt",
    "home_assistant",
)

OUTPUTS: List[Type[Output]] = [importlib.import_module(f"{__package__}.{module}").OUTPUT for module in MODULES]


def outputs_of(site: Site) -> List[Tuple[Type[Output], Mapping[str, Any]]]:
    """Those that a site has switched on, each with its settings."""
    switched_on = [kind for kind in OUTPUTS if kind.table is None or kind.table in site.outputs]
    return [(kind, site.outputs.get(kind.table or "", {})) for kind in switched_on]


class Outputs:
    """All that a site has switched on, as one."""

    def __init__(self, site: Site, publisher: Publisher) -> None:
        self._publisher = publisher
        self._running: Dict[Type[Output], Tuple[Output, Mapping[str, Any]]] = {}
        self._newcomers: List[Output] = []  # that know no tag's state yet
        self.follow(site)

    def follow(self, site: Site) -> None:
        """Take up a site, or a changed one."""
        wanted = dict(outputs_of(site))
        for kind, (output, settings) in list(self._running.items()):
            if wanted.get(kind) == settings:
                output.follow(site)
            else:
                output.withdraw()
                output.close()
                del self._running[kind]
        for kind in [kind for kind in wanted if kind not in self._running]:
            self._running[kind] = (kind(site, wanted[kind], self._publisher), wanted[kind])
            self._newcomers.append(self._running[kind][0])

    def publish(self, changes: Changes, all_states: Callable[[], Dict[str, Optional[State]]], epoch_s: float) -> None:
        newcomers, self._newcomers = self._newcomers, []
        for output, _ in self._running.values():
            output.publish(changes._replace(states=all_states()) if output in newcomers else changes, epoch_s)

    def publish_health(self, health: Health) -> None:
        for output, _ in self._running.values():
            output.publish_health(health)

    def close(self) -> None:
        for output, _ in self._running.values():
            output.close()
