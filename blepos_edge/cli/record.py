"""Write every listed tag's reports to a recording, with the true place of one tag. An existing file is continued.

example: blepos record site.toml --out survey.csv --tag forklift --at 2.5,4 --seconds 20
         blepos record site.toml --out survey.csv --tag forklift --path 1,1 7,1 7,4
         blepos record site.toml --out survey.csv --tag forklift --grid 2
"""

import argparse
import contextlib
import logging
import math
import re
import signal
import time
from pathlib import Path
from typing import List

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.cli import options
from blepos_edge.data.health import OFFLINE, Drops
from blepos_edge.data.recording import UNKNOWN
from blepos_edge.site import Site
from blepos_edge.site.outline import depths_m
from blepos_edge.sources.hub import Hub
from blepos_edge.sources.serial.port import HELD
from blepos_edge.survey.record.session import Session, Stopped, grid_spots, show
from blepos_edge.survey.record.writer import Writer

log = logging.getLogger(__name__)

SPOT_S = 15.0
MAX_OUTSIDE_M = 1.0
START_LIMIT_S = 4.0  # for the boards' start-up sequences
DROPS = {
    "bad_bytes": "bytes that were part of no valid frame",
    "shed_bytes": "bytes that came faster than they could be decoded",
    "swapped_reports": "reports from a board on the wrong port",
    "stale_reports": "reports of unknown age, from a port that had just opened or a freeze of this program",
    "impossible_reports": "impossible measurements",
    "poor_packets": "packets' angles, which fitted no direction",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1.5,2 is a place, and not an unknown option
    options.add_site(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="the .csv or .csv.gz file to write or continue"
    )
    parser.add_argument(
        "--seconds",
        type=options.within(0.1, 1e7),
        metavar="N",
        help=f"how long (default: until Ctrl-C; {SPOT_S:g} for each spot of a grid)",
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


def _places(site: Site, floor: int, texts: List[str]) -> List[np.ndarray]:
    places_m = []
    for text in re.sub(r"\s*,\s*", ",", " ".join(texts)).replace(";", " ").split():
        try:
            x_m, y_m = map(float, text.split(","))
        except ValueError as error:
            raise UserError(f"{text}: expected a place as X,Y in metres, with decimal points, such as 2.5,4") from error
        places_m.append(np.array([x_m, y_m]))
        if not depths_m(site.floors[floor].outline_m, places_m[-1][None])[0] > -MAX_OUTSIDE_M or not math.isfinite(
            x_m + y_m
        ):
            raise UserError(
                f"{show(places_m[-1])}: this place is outside the outline in {site.path}. Give x first, in metres."
            )
    return places_m


def _surveyed_tag(site: Site, args: argparse.Namespace) -> bytes:
    if not (args.at or args.path or args.grid):
        if args.tag:
            raise UserError("--tag names the tag whose place you know. Say where it is with --at, --path or --grid.")
        return b""
    if not args.tag and (len(site.tags), len(site.tags.by_id)) != (1, 1):
        raise UserError("say with --tag which tag is at that place.")
    tag_id = site.tags.id_of(args.tag) if args.tag else next(iter(site.tags.by_id))
    if not tag_id:
        listed = ", ".join([tag.name or tag.id for tag in site.tags][:20])
        raise UserError(f"--tag {args.tag}: {site.path} does not list it. It lists {listed}.")
    return tag_id


def _surveyed_floor(site: Site, args: argparse.Namespace) -> int:
    if not (args.at or args.path or args.grid):
        if args.floor:
            raise UserError("--floor is the floor of a known place. Give that with --at, --path or --grid.")
        return UNKNOWN
    if not args.floor and len(site.floors) == 1:
        return 0
    if args.floor not in site.floor_names:
        floors = ", ".join(site.floor_names) or "no [[floor]]"
        raise UserError(f"say with --floor which of its floors that place is on. {site.path} has {floors}.")
    return site.floor_names.index(args.floor)


def _need_ports(hub: Hub) -> None:
    receivers = hub.health()
    closed = [receiver for receiver in receivers if receiver.state == OFFLINE and receiver.problem]
    if len(closed) == len(receivers) or any(receiver.problem == HELD for receiver in closed):
        raise UserError("\n".join(f"{receiver.port}: {receiver.problem}" for receiver in closed))


def _tell_drops(hub: Hub, before: Drops, writer: Writer) -> bool:
    """Warn of all that did not reach the file, and return whether this machine was too slow for some of it."""
    drops = hub.drops.since(before)
    lost = [f"{count} {DROPS[kind]}" for kind, count in drops._asdict().items() if count and kind in DROPS]
    if writer.dropped_count:
        lost.append(f"{writer.dropped_count} rows that the disk was too slow for")
    if lost:
        log.warning("dropped: %s", "; ".join(lost))
    return bool(writer.dropped_count or drops.shed_bytes)


def main(args: argparse.Namespace) -> int:
    site = options.site(args)
    options.need_receivers_and_tags(site)
    tag_id = _surveyed_tag(site, args)
    floor = _surveyed_floor(site, args)
    places_m = _places(site, floor, args.path or [args.at or ""])
    if (args.at and len(places_m) != 1) or (args.path and (len(places_m) < 2 or args.seconds)):
        raise UserError("--at takes one place; --path takes two or more, and no --seconds.")
    with Hub(site, max_age_s=math.inf) as hub:
        hub.wait_for_boards(START_LIMIT_S)
        _need_ports(hub)
        with Writer(args.out, site.names) as writer, contextlib.suppress(Stopped):
            hub.collect()  # what came while an earlier file was read
            drops_before = hub.drops
            start_s = time.monotonic()
            session = Session(site, hub, writer, tag_id, floor)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, session.stop)
            session.say(f"Recording into {args.out}. Ctrl-C ends it.")
            if args.path:
                session.walk(places_m)
            elif args.grid:
                session.tour(grid_spots(site.floors[floor].outline_m, args.grid), args.seconds or SPOT_S)
            else:
                session.stay(args.seconds or math.inf, places_m[0] if args.at else None)
    session.say(session.describe_counts())
    print(f"Added {writer.row_count} rows to {writer.file.path}.")
    too_slow = _tell_drops(hub, drops_before, writer)
    if not session.counts.any() and not args.grid:
        raise UserError(
            f"no receiver heard {args.tag or 'a listed tag'} in the {time.monotonic() - start_s:.1f} s of the "
            f"recording. `blepos doctor {args.site}` shows what they hear."
        )
    return 1 if too_slow else 0
