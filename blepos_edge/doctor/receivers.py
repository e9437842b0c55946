"""The checks of a site's receivers, and of the tags that they hear."""

import collections
import time
from typing import Dict, Iterator, Set

import numpy as np

from blepos_edge.data.health import FAIL, NOTE, OK, Finding
from blepos_edge.data.reports import AZIMUTH, RSSI, Reports
from blepos_edge.site import Site, Tag, TagList
from blepos_edge.sources.hub import Hub

MAX_HEARD, MAX_SHOWN = 5000, 20
PATIENCE = "That is too short for one that speaks more seldom: --seconds 130 hears one that does once a minute"


class Heard:
    """What the receivers have heard of one sender."""

    def __init__(self) -> None:
        self.counts: Dict[int, int] = collections.Counter()  # by anchor
        self.loudest_dbm = -127.0


class Census:
    """Who has been heard, and by which anchors."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._heard: Dict[bytes, Heard] = collections.defaultdict(Heard)
        self._aimed: Set[int] = set()  # the anchors that gave angles

    def add(self, reports: Reports) -> None:
        heard = self._heard
        self._aimed.update(reports.anchor[~np.isnan(reports.measured[:, AZIMUTH])].tolist())
        for tag_id, anchor, rssi_dbm in zip(
            reports.tag.tolist(), reports.anchor.tolist(), reports.measured[:, RSSI].tolist()
        ):
            if len(heard) < MAX_HEARD or tag_id in heard or tag_id in self._site.tags.by_id:
                heard[tag_id].counts[anchor] += 1
                heard[tag_id].loudest_dbm = max(heard[tag_id].loudest_dbm, rssi_dbm)

    def judge(self, seconds: float) -> Iterator[Finding]:
        site = self._site
        reporting = {anchor for sender in self._heard.values() for anchor in sender.counts}
        for index, anchor in enumerate(site.anchors):
            if anchor.beacon and index not in reporting:
                yield Finding(
                    FAIL,
                    f"anchor {anchor.id}: its beacon {anchor.beacon} was not heard in {seconds:g} s. "
                    f"Check its id and its battery. {PATIENCE}",
                )
            elif not anchor.beacon and anchor.id not in [receiver.anchor for receiver in site.receivers]:
                yield Finding(NOTE, f"anchor {anchor.id} has no receiver and no beacon, so it adds nothing")
            elif anchor.angles and index in reporting - self._aimed:
                yield Finding(FAIL, f"anchor {anchor.id} gave no angles. Check its receivers' protocol, use and board")
        yield from _judge_tags(site, self._heard, seconds)


def check_receivers(site: Site, seconds: float) -> Iterator[Finding]:
    """Opens the ports, and listens to every sender in range, listed or not, for these few seconds."""
    if not site.receivers:
        yield Finding(
            FAIL, "there are no receivers. Add a [[receiver]] for each; `blepos doctor` alone lists the serial ports"
        )
        return
    census = Census(site)
    with Hub(site._replace(tags=TagList([*site.tags, Tag("*")])), curious=True) as hub:
        hub.wait_for_boards(seconds)
        end_s = time.monotonic() + seconds
        while time.monotonic() < end_s:
            time.sleep(0.05)
            census.add(hub.collect())
        yield from hub.examine()
    unknown = {beacon for listener in hub.listeners for beacon in listener.strangers}
    if unknown:
        listed = [f'beacon = "{beacon.decode()}"' for beacon in sorted(unknown, key=len, reverse=True)[:MAX_SHOWN]]
        yield Finding(NOTE, "\n".join(["receivers on tags also heard these, which are no anchor's beacon:", *listed]))
    yield from census.judge(seconds)


def _judge_tags(site: Site, heard: Dict[bytes, Heard], seconds: float) -> Iterator[Finding]:
    def describe(sender: Heard) -> str:
        rate_hz = max(sender.counts.values()) / seconds
        rate = f"{rate_hz:.1f} Hz" if rate_hz >= 0.5 else f"at most once in {1 / rate_hz:.0f} s"
        return f"{len(sender.counts)} of {len(site.anchors)} anchors, {rate}, up to {sender.loudest_dbm:.0f} dBm"

    for tag in site.tags:
        senders = [sender for tag_id, sender in heard.items() if site.tags.find(tag_id) is tag]
        found = (
            f"not heard in {seconds:g} s. {PATIENCE}"
            if not senders
            else f"matches {len(senders)} tags"
            if "*" in tag.id
            else describe(senders[0])
        )
        yield Finding(OK if senders else NOTE, f"tag {tag.name or tag.id}: {found}")
    if not any(map(site.tags.find, heard)):
        yield Finding(
            FAIL, f"no listed tag was heard in {seconds:g} s. Switch one on, and list it under [[tag]]. {PATIENCE}"
        )
    others = sorted(
        (item for item in heard.items() if not site.tags.find(item[0])), key=lambda item: -item[1].loudest_dbm
    )
    if others:
        entries = [f'[[tag]]\nid = "{tag_id.decode()}"  # {describe(sender)}' for tag_id, sender in others[:MAX_SHOWN]]
        yield Finding(
            NOTE,
            "\n".join([f"{len(others)} unlisted senders, the loudest first. Paste those that are yours:", *entries]),
        )
