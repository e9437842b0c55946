"""Run a simulated room through pseudo-terminals, the real daemon and a broker, and print the positions that arrive.

It also serves the live map, and prints its address.

example: blepos demo --seconds 10
         blepos demo --house
"""

import argparse
import contextlib
import logging
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Dict, Iterator

from blepos_edge.base.errors import UserError
from blepos_edge.broker.connection import Connection
from blepos_edge.broker.topics import Topics
from blepos_edge.cli import options
from blepos_edge.map.server import DEFAULT_PORT, serving
from blepos_edge.simulation.broker import LOOPBACK, embedded_broker
from blepos_edge.simulation.live import advertise_for_ever
from blepos_edge.simulation.rig import EXAMPLE_HOUSE, EXAMPLE_SITE, Rig
from blepos_edge.simulation.room import Room
from blepos_edge.site import Site

log = logging.getLogger(__name__)

RATE_HZ = 5.0
SPEED_M_S, HOUSE_SPEED_M_S = 0.8, 0.4
CONNECT_LIMIT_S = 5.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seconds",
        type=options.within(0.1, 1e9),
        default=1e9,
        metavar="N",
        help="stop after this long (default: at Ctrl-C)",
    )
    parser.add_argument("--house", action="store_true", help="a two-storey house with ESPresense nodes instead")
    parser.add_argument("--broker", metavar="HOST[:PORT]", help="use this broker instead of an embedded one")


@contextlib.contextmanager
def _broker(address: str) -> Iterator[Dict[str, Any]]:
    """The [mqtt] table for the user's broker, or else for an embedded one."""
    if address:
        host, _, port = address.partition(":")
        if not host or not (port or "1").isdecimal():
            raise UserError(f"--broker {address}: expected HOST or HOST:PORT, such as localhost:1883.")
        yield {"host": host, "port": int(port or 1883)}
    else:
        options.need_extra(
            "demo", "amqtt", otherwise=" (Python 3.10 or later). Or use a broker that runs: --broker localhost"
        )
        with embedded_broker() as embedded_port:
            yield {"host": LOOPBACK, "port": embedded_port}


def _serve_map(stack: contextlib.ExitStack, site: Site) -> str:
    try:
        return stack.enter_context(serving(site, DEFAULT_PORT))
    except UserError:  # that port is taken
        return stack.enter_context(serving(site, 0))


def main(args: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemon is stopped too
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="blepos-demo-")))
        example = EXAMPLE_HOUSE if args.house else EXAMPLE_SITE
        rig = stack.enter_context(Rig(example, folder, mqtt=stack.enter_context(_broker(args.broker))))
        payloads: "queue.Queue[bytes]" = queue.Queue(1000)
        subscriber, topic = Connection(rig.site.mqtt), Topics(rig.site).position("+")
        subscriber.subscribe(topic, lambda message: payloads.put(bytes(message.payload)))
        subscriber.start()
        stack.callback(subscriber.close)
        if not subscriber.wait_until_up(CONNECT_LIMIT_S):
            raise UserError(f"broker {subscriber.address} does not answer. Start it, or leave --broker out.")
        log.info("a simulated site, with positions on %s; the first start compiles for a while", topic)
        address = _serve_map(stack, rig.site)
        log.info("the map is at %s", address)

        daemon = stack.enter_context(subprocess.Popen([sys.executable, "-m", "blepos_edge", "run", str(rig.site.path)]))
        stack.callback(daemon.terminate)
        tags = (rig, Room(rig.site), len(rig.site.tags), RATE_HZ, HOUSE_SPEED_M_S if args.house else SPEED_M_S)
        threading.Thread(target=advertise_for_ever, args=tags, name="tags", daemon=True).start()
        end_s = float("inf")  # the seconds count from the first position
        while time.monotonic() < end_s:
            if daemon.poll() is not None:
                raise UserError(f"the daemon ended with status {daemon.returncode}; its log is above.")
            with contextlib.suppress(queue.Empty):
                print(payloads.get(timeout=0.2).decode(), flush=True)
                if sys.stdout.isatty():  # keeps the address in sight, below the scrolling positions
                    print(f"The map is at {address}", end="\r", flush=True)
                end_s = min(end_s, time.monotonic() + args.seconds)
