"""Check each link from the ports to the broker, and say what to fix. The exit status is 1 if any fails.

Without a site file, it lists the serial ports as a site file to start from.

example: blepos doctor > site.toml
         blepos doctor site.toml
"""

import argparse
import itertools
import logging
from pathlib import Path

from blepos_edge.cli import options
from blepos_edge.config.doubts import doubts
from blepos_edge.config.load import load_site
from blepos_edge.data.health import FAIL, NOTE, Finding
from blepos_edge.doctor.broker import check_broker
from blepos_edge.doctor.model import check_model
from blepos_edge.doctor.receivers import check_receivers
from blepos_edge.doctor.starter import find_ports, starter_site
from blepos_edge.sources.serial.brltty import taken_adapters

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("site", type=Path, nargs="?", metavar="SITE", help="the site file")
    options.add_model(parser)
    parser.add_argument(
        "--seconds", type=options.within(3, 300), default=4.0, metavar="N", help="how long to listen (default: 4)"
    )


def main(args: argparse.Namespace) -> int:
    if not args.site:
        print(starter_site(find_ports()))
        for problem in taken_adapters():
            log.warning("%s", problem)
        return 0
    site, failure_count = load_site(args.site), 0
    for name in ("sources", "broker"):  # the findings say what these would log
        logging.getLogger(f"blepos_edge.{name}").setLevel(logging.ERROR)
    checks = (
        [Finding(NOTE, doubt) for doubt in doubts(site)],
        check_receivers(site, args.seconds),
        check_model(site, site.model_path(args.model)),
        check_broker(site),
    )
    for verdict, text in itertools.chain(*checks):
        print(f"{verdict:6}" + text.replace("\n", "\n      "), flush=True)
        failure_count += verdict == FAIL
    print(f"{failure_count} to fix." if failure_count else "Ready to run.")
    return int(failure_count > 0)
