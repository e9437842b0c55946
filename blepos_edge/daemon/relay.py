"""The relay: the listed tags' reports go to the broker for as long as some command keeps asking for them."""

import logging
import math
import time
import uuid
from typing import Callable, Dict, List

from paho.mqtt.client import MQTTMessage

from blepos_edge.broker.batches import LEASE_S, LONGEST_PAUSE_S, MAX_ROWS, Batch
from blepos_edge.broker.fingerprints import fingerprints
from blepos_edge.broker.publisher import Publisher
from blepos_edge.data.health import Health
from blepos_edge.data.reports import Reports
from blepos_edge.site import Site

log = logging.getLogger(__name__)

HEALTH_EVERY_S = 1.0  # whatever health_every_s is, so that `doctor` need not wait for it


class Relay:
    """Nothing waits here. A batch that the broker cannot take at once is dropped, and the next one shows the gap."""

    def __init__(self, site: Site, publisher: Publisher) -> None:
        self._publisher = publisher
        self.take_up(site.anchor_ids, fingerprints(site))
        self._run = uuid.uuid4().hex[:12]
        self._taken_count = 0
        self._asked_s = -math.inf  # written by paho's thread
        self._relaying = False
        self._batch_s = self._health_s = -math.inf
        self.unsent_count = 0  # of reports that were wanted
        publisher.connection.subscribe(publisher.topics.reports_wanted, self._note_request)

    def take_up(self, anchor_ids: List[str], site_fingerprints: Dict[str, str]) -> None:
        self._anchor_ids = anchor_ids
        self._fingerprints = site_fingerprints

    def follow(self, reports: Reports, now_s: float, epoch_s: float, health: Callable[[], Health]) -> None:
        """Take a window's reports, which have passed the gate."""
        self._review_lease(now_s)
        if self._relaying and now_s - self._health_s >= HEALTH_EVERY_S:
            self._health_s = now_s
            self._publisher.offer(self._publisher.topics.reports_health, health().to_json())
        if self._relaying and (reports.size or now_s - self._batch_s >= LONGEST_PAUSE_S):
            self._batch_s = now_s
            self._send(reports, now_s, epoch_s)
        self._taken_count += reports.size

    def _review_lease(self, now_s: float) -> None:
        wanted = now_s - self._asked_s < LEASE_S
        if wanted != self._relaying:
            self._relaying = wanted
            log.info("reports are wanted, and go to the broker" if wanted else "reports are no longer wanted")

    def _send(self, reports: Reports, now_s: float, epoch_s: float) -> None:
        for start in range(0, max(reports.size, 1), MAX_ROWS):
            part = reports.take(slice(start, start + MAX_ROWS))
            first = self._taken_count + start
            batch = Batch(self._run, first, now_s, epoch_s, self._fingerprints, self._anchor_ids, part)
            if not self._publisher.offer(self._publisher.topics.reports, batch.to_json()):
                self.unsent_count += part.size

    def _note_request(self, message: MQTTMessage) -> None:
        if not message.retain:  # a retained one has outlived whoever asked
            self._asked_s = time.monotonic()
