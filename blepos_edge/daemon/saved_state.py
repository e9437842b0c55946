"""What the daemon remembers of its tags from one run to the next, in a file that a power cut leaves whole."""

import hashlib
import json
import logging
import math
import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable, Dict, Optional

from blepos_edge.base.errors import UserError
from blepos_edge.base.files import free_name_beside, replacing, state_folder
from blepos_edge.data.positions import Acquaintance, Changes, Memories, Memory, Sighting
from blepos_edge.site import Site

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MAX_FILE_BYTES = 50_000_000
# These spare an SD card. A change of state is saved within a second, unless there are so many tags that this would pass
# the budget. A change of place alone waits longer.
STATE_EVERY_S = 1.0
PLACE_EVERY_S = 30.0
TAGS_PER_S = 40  # about 10 kB


def state_path(site: Site) -> Path:
    """Two site files may have one name, on different brokers, so the file's own path is part of this one."""
    digest = hashlib.sha256(os.fsencode(os.path.abspath(str(site.path)))).hexdigest()
    return state_folder() / f"{site.name}-{digest[:8]}.json"


class SavedState:
    """Times are Unix times in the file. Adding `epoch_s` to one of the pipeline's makes it such."""

    def __init__(self, site: Site) -> None:
        self._path = state_path(site)
        self._thread = ThreadPoolExecutor(1)
        self._writing: Optional[Future] = None
        self._saved_s = -math.inf
        self._due_after_s = math.inf  # from the last save; infinite while nothing has changed
        self._least_s = 0.0
        self.problem: Optional[str] = None  # why it cannot be saved

    def load(self, epoch_s: float) -> Memories:
        """A file that cannot be understood is put aside, and not written over."""
        try:
            with self._path.open("rb") as file:
                document = json.loads(file.read(MAX_FILE_BYTES).decode())
            if document["format_version"] != FORMAT_VERSION:
                raise ValueError(f"it has format {document['format_version']}, and this release reads {FORMAT_VERSION}")
            return {tag_id.encode(): _from_json(entry, epoch_s) for tag_id, entry in document["tags"].items()}
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            kept = free_name_beside(self._path, "unread")
            log.warning(
                "%s: cannot use it (%s), so no tag is remembered. It is kept as %s", self._path, error, kept.name
            )
            try:
                self._path.rename(kept)
            except OSError as failure:
                log.warning("%s: cannot rename it: %s", self._path, failure.strerror)
        return {}

    def follow(self, changes: Changes, memories: Callable[[], Memories], epoch_s: float) -> None:
        """Take note of a window, and start a save if one is due. It never waits for the disk."""
        if changes.states:
            self._due_after_s = STATE_EVERY_S
        elif changes.positions.tag or self.problem:
            self._due_after_s = min(self._due_after_s, PLACE_EVERY_S)
        due = changes.time_s - self._saved_s > max(self._due_after_s, self._least_s)
        if due and not (self._writing and not self._writing.done()):
            self._saved_s = changes.time_s
            self._due_after_s = math.inf
            remembered = memories()
            self._least_s = len(remembered) / TAGS_PER_S
            self._writing = self._thread.submit(self._write, remembered, epoch_s)

    def close(self, memories: Memories, epoch_s: float) -> None:
        self._thread.submit(self._write, memories, epoch_s)
        self._thread.shutdown()

    def _write(self, memories: Memories, epoch_s: float) -> None:
        tags = {tag_id.decode(): _to_json(memory, epoch_s) for tag_id, memory in memories.items()}
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._path, private=True) as file:
                file.write(json.dumps({"format_version": FORMAT_VERSION, "tags": tags}).encode())
            self.problem = None
        except (OSError, UserError) as error:
            if not self.problem:
                log.warning("a restart will forget where the tags were last seen: %s", error)
            self.problem = str(error)


def _to_json(memory: Memory, epoch_s: float) -> Dict[str, Any]:
    return {
        **memory.sighting.published(epoch_s),
        "absent": memory.absent,
        "entered_s": {zone: round(time_s + epoch_s, 3) for zone, time_s in memory.entered_s.items()},
        **memory.acquaintance._asdict(),
    }


def _from_json(entry: Dict[str, Any], epoch_s: float) -> Memory:
    seen_s, x_m, y_m, accuracy_m = (_number(entry[key]) for key in ("seen_s", "x_m", "y_m", "accuracy_m"))
    floor, last_zone = (None if entry[key] is None else str(entry[key]) for key in ("floor", "last_zone"))
    entered_s = {zone: _number(time_s) - epoch_s for zone, time_s in entry["entered_s"].items()}
    interval_s = None if entry["interval_s"] is None else _number(entry["interval_s"])
    acquaintance = Acquaintance(interval_s, _number(entry["regular_s"]), list(map(str, entry["anchors"])))
    sighting = Sighting(seen_s - epoch_s, x_m, y_m, accuracy_m, floor, last_zone)
    return Memory(sighting, bool(entry["absent"]), entered_s, acquaintance)


def _number(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(f"{value} is no number")
    return float(value)
