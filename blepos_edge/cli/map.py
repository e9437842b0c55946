"""Serve a live map of a site, fed from its MQTT broker. It runs on the Jetson or on any other computer.

It follows the site file as that changes, serves /metrics, and keeps the history if the file has [history].

example: blepos map site.toml
"""

import argparse
import contextlib
import signal

from blepos_edge.cli import options
from blepos_edge.map.server import DEFAULT_PORT, serving


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    parser.add_argument(
        "--port", type=options.within(0, 65535, int), default=DEFAULT_PORT, metavar="N", help="(default: %(default)s)"
    )
    parser.add_argument(
        "--bind",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="0.0.0.0 shows the map to the whole network (default: this machine alone)",
    )


def main(args: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # it is meant for the daemon; this sees a change by itself
    with contextlib.suppress(KeyboardInterrupt), serving(options.site(args), args.port, args.bind) as address:
        print(f"The map is at {address}", flush=True)
        signal.pause()
