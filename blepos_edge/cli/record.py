"""Write every listed tag's reports to a recording, with the true place or zone of one. An existing file is continued.

If the service runs, the reports come from it. Otherwise they come from the ports.

example: blepos record site.toml --out survey.csv --tag forklift --at 2.5,4 --seconds 20
         blepos record site.toml --out survey.csv --tag forklift --path 1,1 7,1 7,4
         blepos record site.toml --out survey.csv --tag forklift --grid 2
         blepos record site.toml --out survey.csv --tag keys --zone kitchen --seconds 30
"""

import argparse
import contextlib
import math
import signal
import time
from typing import Callable

from blepos_edge.base.errors import UserError
from blepos_edge.cli import options, places
from blepos_edge.config.load import need_receivers_and_tags
from blepos_edge.site import Site
from blepos_edge.sources.intake.choice import open_intake
from blepos_edge.sources.protocols.registry import may_average
from blepos_edge.survey.record.recorder import Recorder
from blepos_edge.survey.record.session import Session, Stopped
from blepos_edge.survey.record.truth import SPOT_S, ZONE_S, Truth, grid_spots, rooms_of
from blepos_edge.survey.record.writer import Writer

WAYS = "--at, --path, --grid, --zone or --rooms"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    places.allow_negative_places(parser)
    options.add_site(parser)
    options.add_recording_out(parser)
    parser.add_argument(
        "--seconds",
        type=options.within(0.1, 1e7),
        metavar="N",
        help=f"how long (default: until Ctrl-C; {SPOT_S:g} for each spot of --grid, {ZONE_S:g} for each of --rooms)",
    )
    parser.add_argument("--tag", metavar="TAG", help="the name or id of the tag whose place you know")
    parser.add_argument("--floor", metavar="NAME", help="the floor of that place, in a site of several")
    ways = parser.add_mutually_exclusive_group()
    ways.add_argument("--at", metavar="X,Y", help="the tag lies at this place, in metres")
    ways.add_argument(
        "--path", nargs="+", metavar="X,Y", help="you carry it along these waypoints, and press Enter at each"
    )
    ways.add_argument(
        "--grid",
        type=options.within(0.2, 50),
        nargs="?",
        const=2.0,
        metavar="M",
        help="be led over spots this far apart (default: 2)",
    )
    ways.add_argument("--zone", metavar="NAME", help="you carry it about in this zone")
    ways.add_argument("--rooms", action="store_true", help="be led through every room, or those of --floor")


def _surveyed_tag(site: Site, args: argparse.Namespace) -> bytes:
    if args.at is None and args.zone is None and not (args.path or args.grid or args.rooms):
        if args.tag:
            raise UserError(f"--tag names the tag whose place you know. Say where it is with {WAYS}.")
        if args.floor:
            raise UserError(f"--floor is the floor of a known place. Give that with {WAYS}.")
        return b""
    tag_id = places.tag_id(site, args.tag) if args.tag else places.only_tag_id(site)
    if not tag_id:
        raise UserError("say with --tag which tag is at that place.")
    return tag_id


def _plan(site: Site, args: argparse.Namespace) -> Callable[[Session], None]:
    """What is to be done once the reports come. Raises UserError for a mistake in the arguments."""
    if args.path:
        floor = places.floor(site, args.floor)
        waypoints_m = places.places_m(site, floor, args.path)
        if len(waypoints_m) < 2 or args.seconds:
            raise UserError("--path takes two or more places, and no --seconds.")
        return lambda session: session.walk(floor, waypoints_m)
    if args.grid:
        spots = grid_spots(site, places.floor(site, args.floor), args.grid)
        return lambda session: session.tour("spot", spots, args.seconds or SPOT_S)
    if args.rooms:
        rooms = [room for room in rooms_of(site) if not args.floor or room.floor == places.floor(site, args.floor)]
        if not rooms:
            raise UserError(f"--rooms: {site.path} has none there. Add a [[zone]] for each, or use --grid.")
        return lambda session: session.tour("room", rooms, args.seconds or ZONE_S)
    truth = Truth()
    if args.zone is not None:
        truth = places.zone(site, args.zone, args.floor)
    elif args.at is not None:
        truth = places.spot(site, args.at, args.floor)
    return lambda session: session.stay(args.seconds or math.inf, truth)


def main(args: argparse.Namespace) -> int:
    site = options.site(args)
    need_receivers_and_tags(site)
    tag_id = _surveyed_tag(site, args)
    plan = _plan(site, args)
    zoned = bool(args.zone or args.rooms)
    averaged = may_average(site)
    with contextlib.closing(open_intake(site)) as intake, Writer(args.out, site.names, zoned, averaged) as writer:
        recorder = Recorder(intake, writer)
        start_s = time.monotonic()
        session = Session(site, recorder, tag_id)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, session.stop)
        session.say(f"Recording into {args.out}, from {intake.origin}. Ctrl-C ends it.")
        with contextlib.suppress(Stopped):
            plan(session)
        session.finish()
    session.say(session.describe_counts())
    print(f"Added {writer.row_count} rows to {writer.file.path}.")
    has_gaps = recorder.tell_losses()
    if not session.counts.any() and not (args.grid or args.rooms):
        raise UserError(
            f"no receiver heard {args.tag or 'a listed tag'} in the {time.monotonic() - start_s:.1f} s of the "
            f"recording. `blepos doctor {args.site}` shows what they hear."
        )
    return 1 if has_gaps else 0
