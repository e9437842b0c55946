"""The outputs that the daemon can have."""

import importlib
from typing import Any, List, Mapping, Tuple, Type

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
