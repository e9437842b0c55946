"""What a command that listens needs of the service, or of the ports."""

import abc
from typing import List, NamedTuple, Optional

from blepos_edge.data.health import Drops, ReceiverHealth
from blepos_edge.data.reports import Reports

_DROPS = {
    "bad_bytes": "bytes that were part of no valid frame",
    "shed_bytes": "bytes that came faster than they could be decoded",
    "malformed_messages": "messages that could not be read",
    "oversized_messages": "messages that were too large",
    "shed_messages": "messages that came faster than they could be decoded",
    "swapped_reports": "reports from a board on the wrong port",
    "stale_reports": "reports of unknown age or too old, from a port that had just opened, a lagging link or a freeze",
    "impossible_reports": "impossible measurements",
    "poor_packets": "packets' angles, which fitted no direction",
}


class Loss(NamedTuple):
    text: str
    leaves_gap: bool  # whether sound reports are missing


def losses_of(drops: Drops) -> List[Loss]:
    """Of the drops between the receivers and the gate."""
    counts = drops._asdict()
    return [Loss(f"{counts[kind]} {text}", kind.startswith("shed_")) for kind, text in _DROPS.items() if counts[kind]]


class Intake(abc.ABC):
    """The listed tags' reports, which have passed the gate. Their times are on this machine's monotonic clock."""

    origin: str  # for a sentence: "the ports"

    @abc.abstractmethod
    def close(self) -> None:
        """Stop listening."""

    @abc.abstractmethod
    def start_afresh(self) -> None:
        """Forget the reports and the losses so far."""

    @abc.abstractmethod
    def collect(self) -> Reports:
        """Those since the last call, oldest first. Call it several times a second."""

    def collect_last(self) -> Reports:
        """`collect`, after a short wait for the reports that are still under way."""
        return self.collect()

    @property
    @abc.abstractmethod
    def epoch_s(self) -> float:
        """Turns the reports' times into Unix times, by the wall clock of the machine that has the receivers."""

    @property
    def trouble(self) -> Optional[str]:
        """Why no report at all can come now."""
        return None

    @abc.abstractmethod
    def receivers(self) -> List[ReceiverHealth]:
        """How each is doing."""

    @abc.abstractmethod
    def losses(self) -> List[Loss]:
        """All that the receivers gave and `collect` did not."""
