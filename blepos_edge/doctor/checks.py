"""The checks of a site: its receivers, the tags that they hear, its model, the GPU and the broker."""

import collections
import contextlib
import os
import time
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.broker.connection import Connection
from blepos_edge.broker.echoes import describe_refusal
from blepos_edge.broker.topics import Topics
from blepos_edge.data.reports import AZIMUTH, RSSI
from blepos_edge.inference.model import load_model
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.site import Site, Tag, TagList
from blepos_edge.sources.hub import Hub
from blepos_edge.sources.serial.brltty import taken_adapters
from blepos_edge.sources.serial.status import IDLE, STREAMING, Status

OK, NOTE, FAIL = "ok", "note", "FAIL"
MAX_HEARD, MAX_SHOWN = 5000, 20
CONNECT_LIMIT_S, ECHO_LIMIT_S = 6.0, 3.0

_WHY_NO_TAGS = {
    "ublox": "It hears only tags in the namespace NINA-B4TAG unless AT+UDFFILT says otherwise, "
    "and firmware 2 needs tags with firmware 2",
    "silabs": "The tags must send a constant tone of the kind that the key cte names",
}


class Finding(NamedTuple):
    verdict: str
    text: str


class Heard:
    """What the receivers have heard of one sender."""

    def __init__(self) -> None:
        self.counts: Dict[int, int] = collections.Counter()  # by anchor
        self.loudest_dbm = -127.0


def holders(port: str) -> List[str]:
    """The other processes that have a port open, as far as this user may see them."""
    device, found = os.path.realpath(port), []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            opened = [os.path.realpath(str(fd)) for fd in (process / "fd").iterdir()]
            # The other end of a pseudo-terminal is no rival.
            if (
                device in opened
                and int(process.name) != os.getpid()
                and not any(name.endswith("/ptmx") for name in opened)
            ):
                command = (process / "cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace").strip()
                found.append(f"process {process.name} ({command[:100]})")
    return found


def check_receivers(site: Site, seconds: float) -> Iterator[Finding]:
    """Listens to every sender in range, listed or not, for these few seconds."""
    if not site.receivers:
        yield Finding(
            FAIL, "there are no receivers. Add a [[receiver]] for each; `blepos doctor` alone lists the ports"
        )
        return
    heard: Dict[bytes, Heard] = collections.defaultdict(Heard)
    aimed = set()
    with Hub(site._replace(tags=TagList([*site.tags, Tag("*")]))) as hub:
        for link in hub.links:
            link.note_strangers()
        hub.wait_for_boards(seconds)
        end_s = time.monotonic() + seconds
        while time.monotonic() < end_s:
            time.sleep(0.05)
            reports = hub.collect()
            aimed.update(reports.anchor[~np.isnan(reports.measured[:, AZIMUTH])].tolist())
            for tag_id, anchor, rssi_dbm in zip(
                reports.tag.tolist(), reports.anchor.tolist(), reports.measured[:, RSSI].tolist()
            ):
                if len(heard) < MAX_HEARD or tag_id in heard or tag_id in site.tags.by_id:
                    heard[tag_id].counts[anchor] += 1
                    heard[tag_id].loudest_dbm = max(heard[tag_id].loudest_dbm, rssi_dbm)
        yield from [_judge(status) for status in hub.statuses]
        if any(link.port.fd is None for link in hub.links):
            yield from [Finding(FAIL, problem) for problem in taken_adapters()]
        unknown = set().union(*(link.strangers or () for link in hub.links))
    if unknown:
        listed = [f'beacon = "{beacon.decode()}"' for beacon in sorted(unknown, key=len, reverse=True)[:MAX_SHOWN]]
        yield Finding(NOTE, "\n".join(["receivers on tags also heard these, which are no anchor's beacon:", *listed]))
    reporting = {anchor for sender in heard.values() for anchor in sender.counts}
    for index, anchor in enumerate(site.anchors):
        if anchor.beacon and index not in reporting:
            yield Finding(
                FAIL, f"anchor {anchor.id}: its beacon {anchor.beacon} was not heard. Check its id and its battery"
            )
        elif not anchor.beacon and anchor.id not in [receiver.anchor for receiver in site.receivers]:
            yield Finding(NOTE, f"anchor {anchor.id} has no receiver and no beacon, so it adds nothing")
        elif anchor.angles and index in reporting - aimed:
            yield Finding(FAIL, f"anchor {anchor.id} gave no angles. Check its receivers' protocol, use and board")
    yield from _judge_tags(site, heard, seconds)


def _judge(status: Status) -> Finding:
    link, rivals = status.link, holders(status.link.port.name)
    if status.problem or rivals:
        problem = status.problem or "another program reads it too, and takes some of its bytes. Stop that program"
        return Finding(FAIL, f"{status.title}: {problem}" + "".join(f"\nheld by {rival}" for rival in rivals))
    if status.state == STREAMING:
        load = f"{status.reports_per_s:.0f} reports/s, link {status.link_share:.0%} full at {link.port.baud} baud"
        extras = [f"{link.bad_byte_count} bad bytes"] * bool(link.bad_byte_count)
        extras += [f"{link.poor_packet_count} packets without angles"] * bool(link.poor_packet_count)
        extras += [f'board_id = "{status.board_id}"'] * bool(status.board_id)
        return Finding(OK, ", ".join([f"{status.title}: {load}", *extras]))
    if link.bad_byte_count:
        return Finding(FAIL, f"{status.title}: its bytes do not fit. Check baud ({link.port.baud}) and protocol")
    if status.state == IDLE and link.port.byte_count:
        why = _WHY_NO_TAGS.get(link.receiver.protocol, "Switch a tag on nearby")
        return Finding(NOTE, f"{status.title}: alive, no tags. {why}")
    return Finding(FAIL, f"{status.title}: open, but silent. Check its power, firmware, baud and flow_control")


def _judge_tags(site: Site, heard: Dict[bytes, Heard], seconds: float) -> Iterator[Finding]:
    def describe(sender: Heard) -> str:
        rate_hz = max(sender.counts.values()) / seconds
        return (
            f"{len(sender.counts)} of {len(site.anchors)} anchors, {rate_hz:.1f} Hz, up to {sender.loudest_dbm:.0f} dBm"
        )

    for tag in site.tags:
        senders = [sender for tag_id, sender in heard.items() if site.tags.find(tag_id) is tag]
        found = (
            "not heard" if not senders else f"matches {len(senders)} tags" if "*" in tag.id else describe(senders[0])
        )
        yield Finding(OK if senders else NOTE, f"tag {tag.name or tag.id}: {found}")
    if not any(map(site.tags.find, heard)):
        yield Finding(FAIL, "no listed tag was heard. Switch one on, and list it under [[tag]]")
    others = sorted(
        (item for item in heard.items() if not site.tags.find(item[0])), key=lambda item: -item[1].loudest_dbm
    )
    if others:
        entries = [f'[[tag]]\nid = "{tag_id.decode()}"  # {describe(sender)}' for tag_id, sender in others[:MAX_SHOWN]]
        yield Finding(
            NOTE,
            "\n".join([f"{len(others)} unlisted senders, the loudest first. Paste those that are yours:", *entries]),
        )


def check_model(site: Site, model_path: Optional[Path]) -> Iterator[Finding]:
    if not model_path:
        yield Finding(OK, "model: none, so the method is geometry, which needs no GPU")
        return
    try:
        model = load_model(model_path)
        pipeline = Pipeline(site, model)
    except UserError as error:
        yield Finding(FAIL, f"model {error}")
        return
    with contextlib.closing(pipeline):
        assert pipeline.trained
        network = pipeline.trained.network
        yield Finding(
            OK, f"model {model_path}: {model.card.method}, held-out error {model.card.validation_error_m:.2f} m"
        )
        if network.gpu:
            yield Finding(OK, f"GPU: {network.reason}")
        else:
            remedy = "To use one, install TensorRT and PyCUDA, and add the user to the group video"
            yield Finding(NOTE, f"GPU: not used ({network.reason}), so the model runs on the CPU. {remedy}")


def check_broker(site: Site) -> Iterator[Finding]:
    try:
        connection = Connection(site.mqtt)
    except UserError as error:
        yield Finding(FAIL, f"broker: {error}")
        return
    with contextlib.closing(connection):
        connection.start()
        if connection.wait_until_up(CONNECT_LIMIT_S):
            problem = _try_publishing(site, connection)
        else:
            problem = connection.problem or "no answer. Check host and port under [mqtt]"
        yield Finding(FAIL if problem else OK, f"broker {connection.address}: {problem or 'connected, and publishing'}")


def _try_publishing(site: Site, connection: Connection) -> Optional[str]:
    """On a topic beside each group of the daemon's, so that no subscriber takes the trial for the daemon's word."""
    root = Topics(site).root
    groups = {f"{root}/#": root, f"{root}/tags/#": f"{root}/tags/doctor"}
    if site.home_assistant:
        devices = f"{site.home_assistant.discovery_prefix}/device"
        groups[f"{devices}/#"] = f"{devices}/blepos_{site.name}"
    waiting = {f"{parent}/trial": group for group, parent in groups.items()}
    for topic in list(waiting):
        connection.subscribe(topic, lambda message: waiting.__delitem__(message.topic))
        connection.client.publish(topic, "{}")
    give_up_s = time.monotonic() + ECHO_LIMIT_S
    while waiting and time.monotonic() < give_up_s:
        time.sleep(0.01)
    return describe_refusal(list(waiting.copy().values())) if waiting else None
