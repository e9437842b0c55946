"""Write a simulated survey of a site, to try an anchor layout before drilling.

The same site and --room give the same shadows and anchor errors, so one --seed can train and another can test.

example: blepos simulate site.toml --out survey.csv && blepos evaluate site.toml survey.csv
"""

import argparse
from pathlib import Path

from blepos_edge.cli import options
from blepos_edge.errors import UserError
from blepos_edge.files import refuse_overwrite
from blepos_edge.recording import save_recording
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import simulate, tag_ids
from blepos_edge.site import load_site


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the .csv or .csv.gz file to write")
    for flag, kind, default, text in (
        ("--seconds", options.within(1, 10**7), 600, "its length"),
        ("--tags", options.within(1, 4096, int), 1, "how many tags walk about"),
        ("--rate-hz", options.within(0.1, 100), 10, "how often each tag advertises"),
        ("--speed-m-s", options.within(0, 20), 0.8, "how fast they walk"),
        ("--room", options.within(0, 2**32 - 1, int), 0, "seeds the room's shadows and anchor errors"),
    ):
        parser.add_argument(flag, type=kind, default=default, metavar="N", help=f"{text} (default: {default})")
    options.add_seed(parser, "the routes and the noise")


def main(args: argparse.Namespace) -> None:
    site = load_site(args.site)
    refuse_overwrite(args.out, args.site)
    if site.tags and not all(site.tags.lists(tag_ids(site, args.tags))):
        raise UserError(
            f'{args.site}: it lists fewer than {args.tags} tags. List more, or add a [[tag]] with id = "*".'
        )
    parts = simulate(Room(site, args.room), args.seconds, args.tags, args.rate_hz, args.speed_m_s, args.seed)
    save_recording(args.out, parts, site.anchor_ids)
    print(f"Wrote {args.out}: {args.seconds:g} simulated seconds of {args.tags} tag{'s' * (args.tags > 1)}.")
