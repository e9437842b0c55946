"""The check of a site's broker."""

import contextlib
import time
from typing import Iterator, Optional

from blepos_edge.base.errors import UserError
from blepos_edge.broker.connection import Connection
from blepos_edge.broker.echoes import describe_refusal
from blepos_edge.data.health import FAIL, OK, Finding
from blepos_edge.outputs.registry import outputs_of
from blepos_edge.site import Site

CONNECT_LIMIT_S, ECHO_LIMIT_S = 6.0, 3.0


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
    waiting = {
        trial_topic: group
        for output, settings in outputs_of(site)
        for group, trial_topic in output.topic_groups(site, settings).items()
    }
    for topic in list(waiting):
        connection.subscribe(topic, lambda message: waiting.__delitem__(message.topic))
        connection.client.publish(topic, "{}")
    give_up_s = time.monotonic() + ECHO_LIMIT_S
    while waiting and time.monotonic() < give_up_s:
        time.sleep(0.01)
    return describe_refusal(list(waiting.copy().values())) if waiting else None
