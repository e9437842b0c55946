"""The source for serial ports and TCP links. A protocol for it is a decoder, declared with `serial_protocol`."""

from typing import Any, List, Mapping, Optional, Sequence, Type

from blepos_edge.data.health import FAIL, OFFLINE, SWAPPED, Drops, Finding, ReceiverHealth
from blepos_edge.data.reports import Reports, join_reports
from blepos_edge.site import Site
from blepos_edge.site.values import Keys, Required, flag, number, text
from blepos_edge.sources.listener import Listener
from blepos_edge.sources.serial.brltty import taken_adapters
from blepos_edge.sources.serial.decoder import Decoder
from blepos_edge.sources.serial.link import Link
from blepos_edge.sources.serial.reader import Reader
from blepos_edge.sources.serial.status import LinkStatus
from blepos_edge.sources.source import Protocol, Source

ADDRESS = r"([\w.-]+|\[[\w.:%]+\]):\d{1,5}"  # with its port
SERIAL_PORT = rf"socket://{ADDRESS}|(?!.*://)[^\x00-\x1f]+"
SERIAL_KEYS: Keys = {
    Required("port"): text(SERIAL_PORT, "a device such as /dev/ttyUSB0, or socket://host:port"),
    "baud": number(300, 12_000_000, int),
    "flow_control": flag,
    "dtr_rts": flag,
}


def serial_protocol(name: str, decoder: Type[Decoder], keys: Optional[Keys] = None, **declarations: Any) -> Protocol:
    """keys: its own, besides those of every serial port. declarations: further fields of Protocol."""
    return Protocol(name, SerialSource, {**SERIAL_KEYS, **(keys or {})}, decoder=decoder, **declarations)


class SerialSource(Source):
    """A thread only moves bytes out of the ports, so that a busy window loses none. `collect` decodes them in bulk."""

    def __init__(self, site: Site, listeners: Sequence[Listener], protocols: Mapping[str, Protocol]) -> None:
        self._statuses: List[LinkStatus] = []
        for listener in listeners:
            protocol = protocols[listener.receiver.protocol]
            self._statuses.append(LinkStatus(Link(listener, protocol.decoder), protocol))
        self._reader = Reader([status.link.port for status in self._statuses])
        self._swapped_count = 0

    def start(self) -> None:
        self._reader.start()

    def close(self) -> None:
        self._reader.close()

    def give_way(self, successor: "SerialSource") -> Source:
        own = {status.listener: status for status in self._statuses}
        self._statuses = []
        for status in successor._statuses:
            earlier = own.get(status.listener)
            has_same_key = earlier and earlier.link.receiver.options == status.link.receiver.options
            self._statuses.append(earlier if earlier and has_same_key else status)
        self._reader.follow([status.link.port for status in self._statuses])
        return self

    def collect(self) -> Reports:
        now_s, self.read_gap_s = self._reader.catch_up()
        parts = []
        for status in self._statuses:
            part = status.link.collect(now_s)
            status.review(now_s, self._statuses)
            if status.state == SWAPPED:
                self._swapped_count += part.size
            elif part.size:
                parts.append(part)
        return join_reports(parts)

    def states(self) -> List[str]:
        return [status.state for status in self._statuses]

    def health(self) -> List[ReceiverHealth]:
        return [status.health() for status in self._statuses]

    def drops(self) -> Drops:
        links = [status.link for status in self._statuses]
        return Drops(
            bad_bytes=sum(link.bad_byte_count for link in links),
            shed_bytes=sum(link.port.shed_byte_count for link in links),
            poor_packets=sum(link.poor_packet_count for link in links),
            swapped_reports=self._swapped_count,
        )

    def examine(self) -> List[Finding]:
        findings = [status.examine() for status in self._statuses]
        if OFFLINE in self.states():
            findings += [Finding(FAIL, problem) for problem in taken_adapters()]
        return findings
