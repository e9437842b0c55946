"""The seam for reports: what a source is, and what a protocol declares."""

import abc
from typing import Any, List, Mapping, NamedTuple, Sequence, Tuple, Type

from blepos_edge.data.health import STARTING, Drops, Finding, ReceiverHealth
from blepos_edge.data.reports import Reports
from blepos_edge.site import Receiver, Site
from blepos_edge.site.values import Keys
from blepos_edge.sources.listener import Listener


class Protocol(NamedTuple):
    """All that the rest of the program knows of one value of a receiver's `protocol`."""

    name: str
    source: Type["Source"]  # one of these serves all the site's receivers whose protocols name it
    keys: Keys  # that its [[receiver]] may have, besides protocol, anchor, tag and use
    angles: Tuple[str, ...] = ()  # the conventions that its angles can follow, the usual one first
    idle_hint: str = "Switch a tag on nearby"  # for `doctor`, when a receiver works and hears nothing
    usb_vendors: Tuple[int, ...] = ()  # by which `doctor` guesses a port's protocol
    gives_any_id: bool = False  # whether a sender's id can be any text, and not only an address or a beacon's id
    decoder: Any = None  # whatever its source needs to read it
    other_sources: Mapping[str, Type["Source"]] = {}  # for ports that begin with these words
    gives_rssi: bool = True
    may_average: bool = False  # whether an RSSI can be the receiver's own mean
    batch_s: float = 0.0  # for how long a receiver gathers reports before it sends them, as it ships
    advice: str = ""  # for `doctor`: what users of these receivers most often overlook

    def source_of(self, receiver: Receiver) -> Type["Source"]:
        return next(
            (kind for start, kind in self.other_sources.items() if receiver.port.startswith(start)), self.source
        )


class Source(abc.ABC):
    """Brings some receivers' reports to the hub. It takes up nothing outside the process until `start`.

    No call after that may wait, since the daemon makes them once a window. Lists are in the order of `listeners`.
    """

    read_gap_s = 0.0  # the longest that input lay unread, in the time that the last `collect` covered

    @abc.abstractmethod
    def __init__(self, site: Site, listeners: Sequence[Listener], protocols: Mapping[str, Protocol]) -> None:
        """Compile what needs compiling. Raises UserError for what no retry would mend."""

    @abc.abstractmethod
    def start(self) -> None:
        """Begin to listen, and go on trying wherever that fails."""

    @abc.abstractmethod
    def close(self) -> None:
        """Stop listening."""

    def give_way(self, successor: Any) -> "Source":
        """To one of its own kind that was made for a changed site, and has not been started. Returns which one goes on.

        A receiver whose connection is unchanged has the same listener in both, and should lose no report.
        """
        self.close()
        successor.start()
        return successor

    @abc.abstractmethod
    def collect(self) -> Reports:
        """The reports since the last call, in any order, as their listeners have made them."""

    @abc.abstractmethod
    def states(self) -> List[str]:
        """Each receiver's state as of the last `collect`. It is asked for every window."""

    def is_starting(self) -> bool:
        """Whether a command should wait a moment more before it listens."""
        return STARTING in self.states()

    @abc.abstractmethod
    def health(self) -> List[ReceiverHealth]:
        """Each receiver's entry in `health`."""

    @abc.abstractmethod
    def drops(self) -> Drops:
        """The totals of what never became a report."""

    @abc.abstractmethod
    def examine(self) -> List[Finding]:
        """What `doctor` says of the receivers, after it has listened for some seconds."""
