"""Topic filters, with their wildcards + and #."""

import re
from typing import Any, Callable, Iterable, List


def matcher(filters: Iterable[str]) -> Callable[[str], Any]:
    """A test of whether any of the filters has a topic."""

    def pattern(each: str) -> str:
        levels = "/".join("[^/]*" if level == "+" else re.escape(level) for level in each.split("/") if level != "#")
        return ".*" if each == "#" else levels + "(/.*)?" * each.endswith("#")

    return re.compile("|".join(map(pattern, filters)), re.DOTALL).fullmatch


def widest(filters: Iterable[str]) -> List[str]:
    """The filters without those that another covers, which would bring each message twice."""
    kept: List[str] = []
    for candidate in sorted(
        set(filters), key=lambda each: (each.count("/") - ("#" in each), "#" not in each, -each.count("+"), each)
    ):
        covering = [other for other in kept if other.endswith("#") or not candidate.endswith("#")]
        if not covering or not matcher(covering)(candidate):
            kept.append(candidate)
    return kept
