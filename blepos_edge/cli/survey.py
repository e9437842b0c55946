"""Survey the site from a phone's browser, and write an improved site file beside the old one.

It prints an address and its QR code. On the phone, pick the tag that you carry, and tap each room or spot where you
stand. An existing recording is continued. The exit status is 1 if the survey was finished and gained nothing.

example: blepos survey site.toml --out survey.csv
"""

import argparse
import contextlib
import signal
import socket
import sys
import threading
import time

from blepos_edge.cli import options, places
from blepos_edge.config.load import need_receivers_and_tags
from blepos_edge.guide.address import own_addresses, qr_code
from blepos_edge.guide.guide import Guide
from blepos_edge.guide.server import DEFAULT_PORT, Gatekeeper, make_app
from blepos_edge.sources.intake.choice import open_intake
from blepos_edge.sources.protocols.registry import may_average
from blepos_edge.survey.record.recorder import TICK_S, Recorder
from blepos_edge.survey.record.truth import SPOT_S, ZONE_S
from blepos_edge.survey.record.writer import Writer
from blepos_edge.web.server import EVERY_ADDRESS, as_url, serving_app


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    options.add_recording_out(parser)
    parser.add_argument(
        "--tag", metavar="TAG", help="the name or id of the tag that you carry (default: pick it there)"
    )
    parser.add_argument(
        "--seconds",
        type=options.within(0.5, 3600),
        metavar="N",
        help=f"how long each step is (default: {ZONE_S:g} in a room, {SPOT_S:g} at a spot)",
    )
    parser.add_argument(
        "--port", type=options.within(0, 65535, int), default=DEFAULT_PORT, metavar="N", help="(default: %(default)s)"
    )
    parser.add_argument(
        "--bind", default="0.0.0.0", metavar="ADDRESS", help="serve on this address alone (default: on every one)"
    )


def _invite(bind: str, port: int, secret: str) -> None:
    hosts = (own_addresses() or [socket.gethostname()]) if bind in EVERY_ADDRESS else [bind]
    url, *others = (f"{as_url(host, port)}{secret}/" for host in hosts)
    print(qr_code(url, sys.stdout.encoding or "ascii", sys.stdout.isatty()))
    print(f"Open this on a phone in the same network: {url}")
    for other in others:
        print(f"Or, from another of this machine's networks: {other}")
    print("Whoever has the address can take part, until this command ends. Ctrl-C ends it.", flush=True)


def _lead(guide: Guide, stopping: threading.Event) -> None:
    told = None
    while not stopping.is_set() and not guide.is_over:
        time.sleep(TICK_S)
        guide.tick()
        outcome = guide.outcome
        if outcome and outcome is not told:
            print("\n".join(outcome.lines()), flush=True)
        told = outcome


def main(args: argparse.Namespace) -> int:
    site = options.site(args)
    need_receivers_and_tags(site)
    tag_id = places.tag_id(site, args.tag) if args.tag else None
    stopping = threading.Event()
    zoned = bool(site.zones)
    averaged = may_average(site)
    with contextlib.closing(open_intake(site)) as intake, Writer(args.out, site.names, zoned, averaged) as writer:
        recorder = Recorder(intake, writer)
        guide = Guide(site, recorder, args.seconds)
        guide.choose_tag(tag_id.decode() if tag_id else None)
        gatekeeper = Gatekeeper(make_app(guide))
        with serving_app(gatekeeper, args.port, args.bind) as port:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda *_: stopping.set())
            print(f"Recording into {args.out}, from {intake.origin}.")
            _invite(args.bind, port, gatekeeper.secret)
            _lead(guide, stopping)
        guide.close()
    print(f"Added {writer.row_count} rows to {writer.file.path}.")
    recorder.tell_losses()
    if not guide.outcome:
        print("The survey was not finished. The same command goes on with it, and `blepos calibrate` learns from it.")
    return int(bool(guide.outcome and not guide.outcome.written))
