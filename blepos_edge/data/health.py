"""How the daemon and its parts are doing. Fields are named after the keys of the topic `health`.

A count is a total since the start, which nobody resets. Whoever wants a rate takes a difference.
"""

import json
from typing import Any, Dict, List, NamedTuple, Optional

# The states of a receiver. It works in the first two, and hears tags or none.
STREAMING = "streaming"
IDLE = "idle"
STARTING = "starting"
FAILING = "failing"
SILENT = "silent"
GARBLED = "garbled"
SWAPPED = "swapped"
LAGGING = "lagging"
TAKEN = "taken"
OFFLINE = "offline"
WORKING = (STREAMING, IDLE)

OK, NOTE, FAIL = "ok", "note", "FAIL"  # the verdicts of a Finding


class Finding(NamedTuple):
    """The result of one of `doctor`'s checks. A failure's text has its remedy."""

    verdict: str
    text: str


class ReceiverHealth(NamedTuple):
    anchor: Optional[str]
    tag: Optional[str]
    port: str
    state: str
    problem: Optional[str]
    reports_per_s: float
    link_share: float
    lag_s: float
    reports: int
    bad_bytes: int


class AnchorStatus(NamedTuple):
    id: str
    problem: Optional[str]  # why it is set aside


class Drops(NamedTuple):
    bad_bytes: int = 0
    shed_bytes: int = 0
    poor_packets: int = 0
    retained_messages: int = 0
    malformed_messages: int = 0
    oversized_messages: int = 0
    unlisted_messages: int = 0
    shed_messages: int = 0
    swapped_reports: int = 0
    stale_reports: int = 0
    unlisted_reports: int = 0
    impossible_reports: int = 0
    reports_without_slot: int = 0
    reports_without_link: int = 0
    unsent_messages: int = 0
    unsent_events: int = 0
    unrelayed_reports: int = 0
    log_lines: int = 0

    def plus(self, *others: "Drops") -> "Drops":
        return Drops(*map(sum, zip(self, *others)))

    def since(self, earlier: "Drops") -> "Drops":
        return Drops(*(now - then for now, then in zip(self, earlier)))


class PipelineHealth(NamedTuple):
    method: str
    backend: str
    backend_reason: str
    model_error: Optional[str]  # why a model that was asked for is not in use
    tags_present: int
    anchors: List[AnchorStatus]


class Timing(NamedTuple):
    """Over the windows since the last `health`."""

    latency_ms: Dict[str, float]  # the mean and the max
    stage_ms: Dict[str, float]
    longest_read_gap_ms: float


class Health(NamedTuple):
    site: str
    version: str
    time_s: float
    uptime_s: int
    pipeline: PipelineHealth
    broker_problem: Optional[str]
    state_problem: Optional[str]
    reload_problem: Optional[str]
    reloads: int
    positions: int
    timing: Timing
    receivers: List[ReceiverHealth]
    drops: Drops

    @property
    def working_count(self) -> int:
        return sum(receiver.state in WORKING for receiver in self.receivers)

    @property
    def problems(self) -> List[str]:
        """What is wrong, in a few words each."""
        problems = []
        if self.reload_problem:
            problems.append("the site file was not reloaded")
        if self.broker_problem:
            problems.append("the broker drops messages")
        if self.state_problem:
            problems.append("the tags' states are not saved")
        if self.pipeline.model_error:
            problems.append("the model is not in use")
        for receiver in self.receivers:
            if receiver.problem:
                trouble = LAGGING if receiver.lag_s else "overloaded"
                state = trouble if receiver.state in WORKING else receiver.state
                problems.append(f"receiver {receiver.anchor or receiver.tag} {state}")
        problems += [f"anchor {anchor.id} set aside" for anchor in self.pipeline.anchors if anchor.problem]
        return problems

    def to_json(self) -> str:
        """The keys of `pipeline` and `timing` stand among the others."""
        keys = self._asdict()
        keys.update(keys.pop("pipeline")._asdict())
        keys.update(keys.pop("timing")._asdict())
        keys["anchors"] = [anchor._asdict() for anchor in self.pipeline.anchors]
        keys["receivers"] = [receiver._asdict() for receiver in self.receivers]
        keys["drops"] = self.drops._asdict()
        return json.dumps(keys, allow_nan=False)

    @classmethod
    def from_json(cls, text: str) -> "Health":
        """The inverse of `to_json`. A key that is missing becomes None, and no value's type is checked."""

        def fill(kind: Any, given: Dict[str, Any]) -> Any:
            return kind(*map(given.get, kind._fields))

        keys = json.loads(text)
        keys["anchors"] = [fill(AnchorStatus, anchor) for anchor in keys["anchors"]]
        keys["receivers"] = [fill(ReceiverHealth, receiver) for receiver in keys["receivers"]]
        keys["drops"] = fill(Drops, keys["drops"])
        keys["pipeline"] = fill(PipelineHealth, keys)
        keys["timing"] = fill(Timing, keys)
        return fill(cls, keys)
