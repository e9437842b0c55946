"""Check each link from the ports to the broker, and say what to fix. The exit status is 1 if any fails.

If the service runs, it is asked, and the ports are left alone. Nodes on the broker are listed.
With --tag, each anchor's reading of that tag is shown beside what it should be; keep the tag still meanwhile.
Without a site file, the serial ports are listed as one.

example: blepos doctor > site.toml
         blepos doctor site.toml
         blepos doctor site.toml --tag keys --zone kitchen
"""

import argparse
import contextlib
import logging
from pathlib import Path
from typing import Iterator, Optional

from blepos_edge.base.errors import UserError
from blepos_edge.cli import options, places
from blepos_edge.config.doubts import doubts
from blepos_edge.config.load import load_site, need_receivers_and_tags
from blepos_edge.data.health import FAIL, NOTE, Finding
from blepos_edge.doctor.broker import check_broker
from blepos_edge.doctor.model import check_model
from blepos_edge.doctor.nodes import NodeFinder
from blepos_edge.doctor.receivers import check_receivers
from blepos_edge.doctor.service import check_relay, check_service, check_serving_model
from blepos_edge.doctor.starter import find_ports, starter_site
from blepos_edge.doctor.tag.conclude import explain
from blepos_edge.doctor.tag.observe import observe_ports, observe_service
from blepos_edge.radio.calibration import Calibration
from blepos_edge.site import Site
from blepos_edge.sources.intake.choice import NoService, find_service, open_intake
from blepos_edge.sources.intake.service import ServiceIntake
from blepos_edge.sources.protocols.registry import PROTOCOLS
from blepos_edge.sources.serial.brltty import taken_adapters
from blepos_edge.survey.record.truth import Truth

log = logging.getLogger(__name__)

LINKS_S, TAG_S = 4.0, 10.0  # how long it listens


def add_arguments(parser: argparse.ArgumentParser) -> None:
    places.allow_negative_places(parser)
    parser.add_argument("site", type=Path, nargs="?", metavar="SITE", help="the site file")
    options.add_model(parser)
    parser.add_argument(
        "--seconds",
        type=options.within(3, 300),
        metavar="N",
        help=f"how long to listen (default: {LINKS_S:g}, or {TAG_S:g} with --tag)",
    )
    parser.add_argument("--tag", metavar="TAG", help="the name or id of a tag whose position is wrong")
    ways = parser.add_mutually_exclusive_group()
    ways.add_argument("--at", metavar="X,Y", help="where that tag really is, in metres")
    ways.add_argument("--zone", metavar="NAME", help="the zone that it is really in")
    parser.add_argument("--floor", metavar="NAME", help="the floor of --at, in a site of several")


def _check_links(site: Site, args: argparse.Namespace) -> Iterator[Finding]:
    seconds = args.seconds or LINKS_S
    with contextlib.ExitStack() as stack:
        finder = None
        with contextlib.suppress(UserError):  # the broker's own check says why
            finder = stack.enter_context(NodeFinder(site))
        yield from _check_receivers_and_model(site, args, seconds)
        yield from finder.findings(seconds) if finder else ()
    for protocol in sorted({receiver.protocol for receiver in site.receivers}):
        if PROTOCOLS[protocol].advice:
            yield Finding(NOTE, f"{protocol}: {PROTOCOLS[protocol].advice}")
    yield from check_broker(site)


def _check_receivers_and_model(site: Site, args: argparse.Namespace, seconds: float) -> Iterator[Finding]:
    service = None
    try:
        service = find_service(site)
    except NoService:
        yield from check_receivers(site, seconds)
    except UserError as error:
        yield Finding(FAIL, str(error))
    if service:
        with contextlib.closing(service):
            yield from check_service(site, service, seconds)
    if service and args.model is None:
        yield check_serving_model(service.health)
    else:
        yield from check_model(site, site.model_path(args.model))


def _given_truth(site: Site, args: argparse.Namespace) -> Optional[Truth]:
    if args.zone is not None:
        return places.zone(site, args.zone, args.floor)
    if args.at is not None:
        return places.spot(site, args.at, args.floor)
    if args.floor:
        raise UserError("--floor is the floor of a known place. Give that with --at.")
    return None


def _check_tag(site: Site, args: argparse.Namespace) -> Iterator[Finding]:
    need_receivers_and_tags(site)
    tag_id = places.tag_id(site, args.tag)
    truth = _given_truth(site, args)
    model = options.model(args, site)
    seconds = args.seconds or TAG_S
    with contextlib.closing(open_intake(site)) as intake:
        log.info("listening to %s for %g s. Keep the tag still", intake.origin, seconds)
        if isinstance(intake, ServiceIntake):
            seen = observe_service(site, intake, tag_id, seconds)
            yield from check_relay(intake)
        else:
            seen = observe_ports(site, intake, tag_id, seconds, model)
    calibration = Calibration(model.card.calibrated(site) if model else site)
    yield from explain(site, calibration, tag_id, seen, truth)


def _show(finding: Finding) -> None:
    print(f"{finding.verdict:6}" + finding.text.replace("\n", "\n      "), flush=True)


def main(args: argparse.Namespace) -> int:
    if args.tag is None and (args.at or args.zone or args.floor):
        raise UserError("--at, --zone and --floor say where a tag is. Name it with --tag.")
    if not args.site:
        if args.tag is not None:
            raise UserError("--tag needs the site file: blepos doctor SITE --tag TAG")
        print(starter_site(find_ports()))
        for problem in taken_adapters():
            log.warning("%s", problem)
        return 0
    site = load_site(args.site)
    for name in ("sources", "broker"):  # the findings say what these would log
        logging.getLogger(f"blepos_edge.{name}").setLevel(logging.ERROR)
    for doubt in doubts(site):
        _show(Finding(NOTE, doubt))
    failure_count = 0
    for finding in _check_links(site, args) if args.tag is None else _check_tag(site, args):
        _show(finding)
        failure_count += finding.verdict == FAIL
    if args.tag is None:
        print(f"{failure_count} to fix." if failure_count else "Ready to run.")
    return int(failure_count > 0)
