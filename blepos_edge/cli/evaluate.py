"""Replay surveys from a cold start, and measure each position's distance from the true place.

example: blepos evaluate site.toml walk1.csv walk2.csv --model lab.onnx
"""

import argparse
import json
import logging
from pathlib import Path
from typing import Any, Dict, List

from blepos_edge.base.errors import UserError
from blepos_edge.cli import options, overwriting
from blepos_edge.positioning.methods import geometry
from blepos_edge.survey.evaluate import MIN_COVERAGE, join_scores, score
from blepos_edge.survey.load import load_survey

log = logging.getLogger(__name__)

_COLUMNS = (  # heading, key, format
    ("positions", "positions", "d"),
    ("mean m", "mean_m", ".2f"),
    ("median m", "median_m", ".2f"),
    ("p95 m", "p95_m", ".2f"),
    ("<=0.3 m", "within_0_3_m", ".0%"),
    ("<=0.5 m", "within_0_5_m", ".0%"),
    ("<=1 m", "within_1_m", ".0%"),
    ("accuracy_m held", "accuracy_held", ".0%"),
    ("coverage", "coverage", ".0%"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    parser.add_argument("recordings", type=Path, nargs="+", metavar="RECORDING", help="recordings with the true place")
    options.add_model(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of a table")
    options.add_plot(parser, "the tracks and the distribution of the error")


def print_table(rows: List[Dict[str, Any]], first_key: str) -> None:
    """Print summaries of scores, each under the name that its `first_key` holds."""
    width = max(len(text) for text in [first_key, *(row[first_key] for row in rows)])
    print(first_key.ljust(width), *(heading for heading, _, _ in _COLUMNS), sep="  ")
    for row in rows:
        print(
            row[first_key].ljust(width),
            *(format(row[key], form).rjust(len(heading)) for heading, key, form in _COLUMNS),
            sep="  ",
        )


def main(args: argparse.Namespace) -> None:
    site, plots = options.site(args), options.load_plots(args.plot)
    overwriting.refuse_inputs(args.plot, [*args.recordings, *overwriting.files_named_by(site)])
    model = options.model(args, site)
    scores = [score(site, model, load_survey(site, path)) for path in args.recordings]
    for path, part in zip(args.recordings, scores):
        if not len(part.time_s):
            raise UserError(
                f"{path}: no position falls on a row with the true place. Fill in x_m and y_m on more rows."
            )
        if part.covered.mean() < MIN_COVERAGE:
            log.warning("%s: too few of its reports led to a position for the error to count", path)
    rows = [{"recording": str(path), **part.summary()} for path, part in zip(args.recordings, scores)]
    method, overall = model.card.method if model else geometry.NAME, join_scores(scores).summary()
    if plots:
        plots.plot_errors(site, method, dict(zip(map(str, args.recordings), scores)), args.plot)
    if args.json:
        print(json.dumps({"method": method, **overall, "recordings": rows}))
    else:
        print(f"method: {method}")
        print_table(rows + [{"recording": "all", **overall}] * (len(rows) > 1), "recording")
