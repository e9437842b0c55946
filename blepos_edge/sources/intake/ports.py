"""The intake that opens the receivers' ports itself."""

import contextlib
import math
import time
from typing import List

from blepos_edge.base.errors import UserError
from blepos_edge.data.health import OFFLINE, Drops, ReceiverHealth
from blepos_edge.data.reports import Reports
from blepos_edge.site import Site
from blepos_edge.sources.hub import Hub
from blepos_edge.sources.intake.intake import Intake, Loss, losses_of
from blepos_edge.sources.serial.opening import HELD

START_LIMIT_S = 4.0  # for the boards' start-up sequences


class PortIntake(Intake):
    """Raises UserError if no port opens, or if another program holds one.

    why_no_service: what came of looking for the service, in case that is the program.
    """

    origin = "the ports"

    def __init__(self, site: Site, why_no_service: str) -> None:
        with contextlib.ExitStack() as stack:
            self._hub = stack.enter_context(Hub(site, max_age_s=math.inf))
            self._hub.wait_for_boards(START_LIMIT_S)
            self._need_ports(why_no_service)
            self._resources = stack.pop_all()
        self._drops_before = Drops()

    def close(self) -> None:
        self._resources.close()

    def start_afresh(self) -> None:
        self._hub.collect()
        self._drops_before = self._hub.drops

    def collect(self) -> Reports:
        return self._hub.collect()

    @property
    def epoch_s(self) -> float:
        return time.time() - time.monotonic()

    def receivers(self) -> List[ReceiverHealth]:
        return self._hub.health()

    def losses(self) -> List[Loss]:
        return losses_of(self._hub.drops.since(self._drops_before))

    def _need_ports(self, why_no_service: str) -> None:
        receivers = self._hub.health()
        closed = [receiver for receiver in receivers if receiver.state == OFFLINE and receiver.problem]
        lines = [f"{receiver.port}: {receiver.problem}" for receiver in closed]
        if any(receiver.problem == HELD for receiver in closed):
            raise UserError("\n".join([*lines, f"The service could relay the reports instead, but {why_no_service}."]))
        if len(closed) == len(receivers):
            raise UserError("\n".join(lines))
