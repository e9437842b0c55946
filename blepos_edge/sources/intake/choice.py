"""Choosing the intake: the service if it runs, and otherwise the ports."""

import contextlib
import logging
import time

from blepos_edge.base.errors import UserError
from blepos_edge.base.locks import is_held
from blepos_edge.site import Site
from blepos_edge.sources.intake.inbox import Inbox
from blepos_edge.sources.intake.intake import Intake
from blepos_edge.sources.intake.ports import PortIntake
from blepos_edge.sources.intake.service import ServiceIntake

log = logging.getLogger(__name__)

CONNECT_LIMIT_S = 3.0
STATUS_LIMIT_S = 0.4  # for the retained status, which a broker sends at once if it has one
ANSWER_LIMIT_S = 3.0  # for a service that the broker calls online
START_LIMIT_S = 20.0  # for one that is known to run, and may be starting or reconnecting


class NoService(Exception):
    """No service is known to run. Its text is a clause that says why."""


def open_intake(site: Site) -> Intake:
    """Raises UserError if the ports will not do, or as `find_service` does."""
    try:
        return find_service(site)
    except NoService as why:
        return PortIntake(site, str(why))


def find_service(site: Site) -> ServiceIntake:
    """Raises NoService; or UserError if the service runs here with this site file, and yet cannot be reached.

    Its ports are then left alone, as a receiver on the network might give them to a second client.
    """
    runs_here = is_held(site.path)
    try:
        return _ask_service(site, runs_here)
    except NoService as why:
        if runs_here:
            raise UserError(
                f"the service runs with {site.path}, and cannot relay its reports: {why}. "
                "Mend that, or stop it to free the ports: sudo systemctl stop blepos-edge"
            ) from None
        raise


def _ask_service(site: Site, runs_here: bool) -> ServiceIntake:
    try:
        inbox = Inbox(site)
    except UserError as error:
        raise NoService(f"{str(error).rstrip('.')}, or run this with sudo") from None
    with contextlib.ExitStack() as stack:
        service = stack.enter_context(contextlib.closing(ServiceIntake(site, inbox)))
        connection = inbox.connection
        connection.start()
        if not connection.wait_until_up(CONNECT_LIMIT_S):
            raise NoService(f"the broker at {connection.address} is not to be had: {connection.problem or 'no answer'}")
        _wait_for_answer(service, runs_here)
        stack.pop_all()
    return service


def _wait_for_answer(service: ServiceIntake, runs_here: bool) -> None:
    inbox = service.inbox
    start_s = offline_s = time.monotonic()  # when it was last not known to be online
    while not (service.last and inbox.health):
        now_s = time.monotonic()
        if not inbox.online:
            offline_s = now_s
        if offline_s - start_s > (START_LIMIT_S if runs_here else STATUS_LIMIT_S):
            raise NoService(f"{inbox.topics.status} is not online on the broker at {inbox.connection.address}")
        if now_s - offline_s > ANSWER_LIMIT_S:
            why = (
                f"the broker says online, yet no reports came in {ANSWER_LIMIT_S:g} s. The service may be frozen, "
                f"gone or of an older release, or the broker's access list drops {inbox.topics.reports}/#"
            )
            if not runs_here:
                log.warning("%s. Opening the ports instead", why)
            raise NoService(why)
        service.collect()
        time.sleep(0.01)
