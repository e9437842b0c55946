"""Simulate a site, to try an anchor layout before drilling: a survey, a map of the error to expect, or live receivers.

The same site and --room give the same shadows and anchor errors, so one --seed can train and another can test.

example: blepos simulate site.toml --out survey.csv
         blepos simulate site.toml --plot errors.png
         blepos simulate site.toml --live simulated
"""

import argparse
import contextlib
import signal
from pathlib import Path
from typing import Any, Optional

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.cli import options, overwriting
from blepos_edge.data.recording import join_recordings
from blepos_edge.data.recording_format import save_recording
from blepos_edge.simulation.live import advertise_for_ever
from blepos_edge.simulation.nodes import EspresenseNode
from blepos_edge.simulation.rig import Rig
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import Route, simulate, tag_ids, walk
from blepos_edge.site import Site, TagList
from blepos_edge.site.grid import Grid
from blepos_edge.site.outline import depths_m
from blepos_edge.survey.evaluate import Scores, join_scores, score

PLOT_CELLS, PLOT_ROOMS, PLOT_PACKETS = 600, 12, 8
MOST_PLOT_TAGS = 1200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="write a survey to this .csv or .csv.gz file")
    overwriting.add_force(parser)
    options.add_plot(parser, "the error to expect of geometry over the floor")
    parser.add_argument(
        "--live",
        type=Path,
        metavar="DIR",
        help="run simulated receivers until Ctrl-C, with a site file for them in DIR/site.toml; "
        "while the file DIR/place holds X,Y or X,Y,FLOOR, the first tag lies there",
    )
    for flag, kind, default, text in (
        ("--seconds", options.within(1, 10**7), 600, "the survey's length"),
        ("--tags", options.within(1, 2048, int), 1, "how many tags walk about"),
        ("--rate-hz", options.within(0.2, 100), 10, "how often each tag advertises"),
        ("--speed-m-s", options.within(0, 20), 0.8, "how fast they walk"),
        ("--room", options.within(0, 2**31, int), 0, "seeds the room's shadows and anchor errors"),
    ):
        parser.add_argument(flag, type=kind, default=default, metavar="N", help=f"{text} (default: {default})")
    parser.add_argument(
        "--espresense", type=int, choices=(3, 4), default=3, help="the version of its nodes, for --live (default: 3)"
    )
    options.add_seed(parser, "the routes and the noise")


def _standing_everywhere(site: Site, grid: Grid, args: argparse.Namespace) -> Scores:
    """A tag in each cell, in several rooms, so that the layout shows and not one room's shadows."""
    site, rng = site._replace(tags=TagList([])), np.random.default_rng(args.seed)
    routes = [
        Route(np.zeros(1), at_m[None], index)
        for index, floor in enumerate(site.floors)
        for at_m in grid.centres_m()[depths_m(floor.outline_m, grid.centres_m()) > 0]
    ]
    ids, seconds = tag_ids(site, len(routes)), PLOT_PACKETS / args.rate_hz
    surveys = (
        walk(Room(site, args.room + number), ids, routes, seconds, args.rate_hz, rng) for number in range(PLOT_ROOMS)
    )
    return join_scores(score(site, None, join_recordings(list(parts))) for parts in surveys)


def _plot(site: Site, plots: Any, args: argparse.Namespace) -> None:
    grid = Grid.over(site.box_m, 0.1, max_cells=min(PLOT_CELLS, MOST_PLOT_TAGS / len(site.floors)))
    scores = _standing_everywhere(site, grid, args)
    figures = scores.summary()
    summary = "simulated error of geometry: mean {mean_m:.2f} m, p95 {p95_m:.2f} m".format(**figures)
    summary += "".join(
        f", right {kind} {figures['right_' + kind]:.0%}" for kind in ("zone", "floor") if "right_" + kind in figures
    )
    plots.plot_error_map(site, f"{site.name}, {summary}", scores, grid, args.plot)
    print(f"Wrote {args.plot}; {summary}.")


def _held(site: Site, path: Path) -> Optional[Route]:
    with contextlib.suppress(OSError, ValueError):
        x_m, y_m, *floor = path.read_text(encoding="utf-8").split(",", 2)
        index = site.floor_names.index(floor[0].strip()) if floor else 0
        return Route(np.zeros(1), np.array([[float(x_m), float(y_m)]]), index)
    return None


def _live(site: Site, args: argparse.Namespace) -> None:
    written = args.live / "site.toml"
    overwriting.refuse_inputs(written, [args.site])
    try:
        if written.exists() and not written.read_text(encoding="utf-8", errors="replace").startswith(Rig.FIRST_LINE):
            raise UserError(
                f"{written}: this file is not from an earlier simulation, and would be lost. Choose another folder."
            )
        args.live.mkdir(parents=True, exist_ok=True)
        rig = Rig(args.site, args.live.resolve())
    except OSError as error:
        raise UserError(f"{args.live}: cannot use this folder: {error.strerror}. Choose another.") from error
    for board in rig.boards:
        if isinstance(board, EspresenseNode):
            board.version = args.espresense
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with rig, contextlib.suppress(KeyboardInterrupt):
        print(f"Simulated receivers are running. Their site file is {written}. Ctrl-C ends them.", flush=True)
        room = Room(site, args.room)
        advertise_for_ever(
            rig, room, args.tags, args.rate_hz, args.speed_m_s, args.seed, lambda: _held(site, args.live / "place")
        )


def main(args: argparse.Namespace) -> None:
    site, plots = options.site(args), options.load_plots(args.plot)
    if not (args.out or args.plot or args.live):
        raise UserError("say what to make: --out FILE for a survey, --plot FILE for a map of the error, or --live DIR.")
    if site.tags and not all(site.tags.lists(tag_ids(site, args.tags))):
        raise UserError(
            f'{args.site}: it lists fewer than {args.tags} tags. List more, or add a [[tag]] with id = "*".'
        )
    inputs = [args.site, *overwriting.files_named_by(site)]
    overwriting.refuse_inputs(args.plot, inputs)
    if args.out:
        overwriting.refuse_inputs(args.out, inputs)
        overwriting.refuse_loss(args)
        parts = simulate(Room(site, args.room), args.seconds, args.tags, args.rate_hz, args.speed_m_s, args.seed)
        save_recording(args.out, parts, site.names)
        print(f"Wrote {args.out}: {args.seconds:g} simulated seconds of {args.tags} tag{'s' * (args.tags > 1)}.")
    if plots:
        _plot(site, plots, args)
    if args.live:
        _live(site, args)
