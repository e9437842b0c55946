"""The intake that takes the reports which the running service relays, and notices whatever goes missing."""

import collections
import logging
import math
import time
from typing import Counter, List, Optional

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.broker.batches import Batch, OtherFormat
from blepos_edge.broker.fingerprints import differing_parts, fingerprints
from blepos_edge.data.health import Drops, Health, ReceiverHealth
from blepos_edge.data.reports import Reports, join_reports
from blepos_edge.site import NOWHERE, Site
from blepos_edge.sources.gate import Gate
from blepos_edge.sources.intake.clock import RemoteClock
from blepos_edge.sources.intake.inbox import Inbox
from blepos_edge.sources.intake.intake import Intake, Loss, losses_of
from blepos_edge.sources.listener import MAX_AGE_S

log = logging.getLogger(__name__)

SILENCE_S = 2.0  # without a batch, of which at least two a second are due
LAST_WAIT_S = 1.0

# What is counted. Each reads well behind its number.
LOST = "reports that the service took and that never came through the broker"
RESTARTED = "s of reports, while the service restarted"
CUT_OFF = "s of reports at the end, when nothing came from the service"
FOREIGN = "reports from anchors that only the service's site file has"
MALFORMED = "messages that were no batch of reports"
_GAPS = (LOST, RESTARTED, CUT_OFF)


class ServiceIntake(Intake):
    origin = "the running service"

    def __init__(self, site: Site, inbox: Inbox) -> None:
        self.inbox = inbox
        self.last: Optional[Batch] = None
        self.difference: Optional[str] = None  # between the service's site file and ours, with the remedy
        self._site = site
        self._fingerprints = fingerprints(site)
        self._index_of_anchor = {anchor_id: index for index, anchor_id in enumerate(site.anchor_ids)}
        self._gate = Gate(site)
        self._clock = RemoteClock()
        self._complete_s = -math.inf  # every report until then has come, or is known to be lost
        self._newest_s = -math.inf  # of the reports
        self._received_s = time.monotonic()
        self._started = False  # whether anybody misses the reports yet
        self._trouble_s: Optional[float] = None  # when the trouble that lasts was told of
        self._counts: Counter[str] = collections.Counter()
        self._drops = Drops()  # the service's, since `start_afresh`
        self._counted_health: Optional[Health] = None

    def close(self) -> None:
        self.inbox.connection.close()

    def start_afresh(self) -> None:
        self.collect_last()
        self._started = True
        self._counts.clear()
        self._drops = Drops()

    def collect(self) -> Reports:
        self.inbox.keep_asking()
        parts = []
        for received_s, payload in self.inbox.take():
            try:
                parts.append(self._accept(Batch.from_json(payload), received_s))
            except OtherFormat:
                raise UserError(
                    "the service is of another release, whose reports this one cannot read. Use the same on both sides."
                ) from None
            except ValueError:
                self._counts[MALFORMED] += 1
        self._count_drops()
        if self._started:
            self._tell_trouble()
        return join_reports(parts)

    def collect_last(self) -> Reports:
        now_s = time.monotonic()
        parts = [self.collect()]
        while self._complete_s < now_s and time.monotonic() < now_s + LAST_WAIT_S:
            time.sleep(0.01)
            parts.append(self.collect())
        if self._complete_s < now_s:
            self._counts[CUT_OFF] += math.ceil(now_s - self._complete_s)
        return join_reports(parts)

    @property
    def epoch_s(self) -> float:
        return self.last.epoch_s - self._clock.offset_s if self.last else time.time() - time.monotonic()

    @property
    def trouble(self) -> Optional[str]:
        connection = self.inbox.connection
        if not connection.up:
            return f"the broker at {connection.address} is away"
        if not self.inbox.online:
            return "the service has stopped"
        if time.monotonic() - self._received_s > SILENCE_S:
            return "nothing is coming from the service"
        return None

    @property
    def health(self) -> Health:
        """The service's latest, which is a second old at most while reports come."""
        assert self.inbox.health, "`find_service` waits for the first"
        return self.inbox.health

    def receivers(self) -> List[ReceiverHealth]:
        return self.health.receivers

    def losses(self) -> List[Loss]:
        own = [Loss(f"{count} {kind}", kind in _GAPS) for kind, count in self._counts.items() if count]
        return own + losses_of(self._drops)

    def _accept(self, batch: Batch, received_s: float) -> Reports:
        if not self.last or batch.run != self.last.run:
            self._meet_run(batch, received_s)
        else:
            self._count_lost(batch.first - self.last.first - self.last.reports.size)
        if not self.last or batch.site != self.last.site:
            self._compare_sites(batch)
        self.last = batch
        self._received_s = received_s
        self._clock.observe(batch.clock_s, received_s)
        self._complete_s = batch.clock_s + self._clock.offset_s
        return self._as_ours(batch)

    def _meet_run(self, batch: Batch, received_s: float) -> None:
        if self.last:
            gap_s = math.ceil(received_s - self._received_s)
            self._counts[RESTARTED] += gap_s
            log.warning("the service has restarted, which leaves a gap of %d s", gap_s)
        self._clock = RemoteClock()  # its machine may have rebooted

    def _compare_sites(self, batch: Batch) -> None:
        parts = differing_parts(self._fingerprints, batch.site)
        self.difference = None
        if parts:
            self.difference = (
                f"the service runs with a site file that differs from {self._site.path} in its {', '.join(parts)}. "
                "It relays only its own receivers and tags. If the file was changed since it was read: "
                "sudo systemctl reload blepos-edge"
            )
            log.warning("%s", self.difference)

    def _count_lost(self, count: int) -> None:
        if count > 0 and self._started:
            if not self._counts[LOST] or self._trouble_s:  # a lossy link must not fill the screen
                log.warning("%d reports were lost between the service and this program", count)
            self._counts[LOST] += count

    def _as_ours(self, batch: Batch) -> Reports:
        """On our clock, with our site's anchors, and through our gate."""
        indices = np.array([self._index_of_anchor.get(each, NOWHERE) for each in batch.anchor_ids], np.int32)
        anchor = indices[batch.reports.anchor]
        time_s = batch.reports.time_s + self._clock.offset_s
        prompt = batch.reports.time_s > batch.clock_s - MAX_AGE_S
        time_s[prompt] = np.maximum(time_s[prompt], self._newest_s)  # the offset can fall
        self._newest_s = time_s.max(initial=self._newest_s)
        self._counts[FOREIGN] += int(np.count_nonzero(anchor == NOWHERE))
        reports = batch.reports._replace(time_s=time_s, anchor=anchor).take(anchor != NOWHERE)
        return reports.take(self._gate.admit(reports))

    def _count_drops(self) -> None:
        health, earlier = self.inbox.health, self._counted_health
        if health and earlier and health is not earlier:
            more = (max((now or 0) - (then or 0), 0) for now, then in zip(health.drops, earlier.drops))
            self._drops = self._drops.plus(Drops(*more))  # a restart sets the totals back
        self._counted_health = health

    def _tell_trouble(self) -> None:
        trouble = self.trouble
        if trouble and self._trouble_s is None:
            self._trouble_s = time.monotonic()
            log.warning("%s, so no reports come. Waiting for them", trouble)
        elif not trouble and self._trouble_s is not None and self._received_s > self._trouble_s:
            self._trouble_s = None
            log.info("reports come again")
