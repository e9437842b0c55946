"""The public interface, for programs that bring their own reports. Nothing else in the package is public.

docs/python.md has an example.
"""

from blepos_edge.api.locator import Locator, Position, load_site, parse_site
from blepos_edge.base.errors import UserError

__all__ = ["Locator", "Position", "UserError", "load_site", "parse_site"]
