"""Replay surveys from a cold start, and measure the positions' error, zone and floor against the truth.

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

MOST_CONFUSIONS = 10  # in the table; --json has them all
_COLUMNS = (  # heading, key, format
    ("positions", "positions", "d"),
    ("mean m", "mean_m", ".2f"),
    ("median m", "median_m", ".2f"),
    ("p95 m", "p95_m", ".2f"),
    ("<=0.3 m", "within_0_3_m", ".0%"),
    ("<=0.5 m", "within_0_5_m", ".0%"),
    ("<=1 m", "within_1_m", ".0%"),
    ("accuracy_m held", "accuracy_held", ".0%"),
    ("right zone", "right_zone", ".1%"),
    ("right floor", "right_floor", ".1%"),
    ("zone changes", "zone_changes", "d"),
    ("true changes", "true_zone_changes", "d"),
    ("coverage", "coverage", ".0%"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    parser.add_argument(
        "recordings", type=Path, nargs="+", metavar="RECORDING", help="recordings with the true place or zone"
    )
    options.add_model(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of a table")
    options.add_plot(parser, "the tracks, the distribution of the error and the confusion of zones")


def print_table(rows: List[Dict[str, Any]], first_key: str) -> None:
    """Print summaries of scores, each under the name that its `first_key` holds."""
    width = max(len(text) for text in [first_key, *(row[first_key] for row in rows)])
    columns = [(heading, key, form) for heading, key, form in _COLUMNS if any(row.get(key) is not None for row in rows)]
    if not any(row["positions"] for row in rows):  # it counts those with a true place
        columns.pop(0)
    print(first_key.ljust(width), *(heading for heading, _, _ in columns), sep="  ")
    for row in rows:
        cells = [(format(row[key], form) if key in row else "").rjust(len(heading)) for heading, key, form in columns]
        print(row[first_key].ljust(width), *cells, sep="  ")


def _print_confusions(confusions: List[Dict[str, Any]]) -> None:
    if confusions:
        print("\nThe commonest mistakes:")
    for each in confusions[:MOST_CONFUSIONS]:
        named = "no zone" if each["taken_for"] is None else f'"{each["taken_for"]}"'
        print(f'  "{each["zone"]}" was taken for {named} in {each["reports"]} reports, {each["share"]:.1%} of its own')


def main(args: argparse.Namespace) -> None:
    site, plots = options.site(args), options.load_plots(args.plot)
    overwriting.refuse_inputs(args.plot, [*args.recordings, *overwriting.files_named_by(site)])
    model = options.model(args, site)
    scores = [score(site, model, load_survey(site, path)) for path in args.recordings]
    for path, part in zip(args.recordings, scores):
        if not len(part.time_s) and not len(part.zones):
            raise UserError(
                f"{path}: no position falls on a row with the true place. Fill in x_m and y_m on more rows."
            )
        if part.covered.mean() < MIN_COVERAGE:
            log.warning("%s: too few of its reports led to a position for the error to count", path)
    rows = [{"recording": str(path), **part.summary()} for path, part in zip(args.recordings, scores)]
    method = model.card.method if model else geometry.NAME
    overall = join_scores(scores).summary()
    confusions = join_scores(scores).confusions(site)
    if plots:
        plots.plot_errors(site, method, dict(zip(map(str, args.recordings), scores)), args.plot)
    if args.json:
        print(json.dumps({"method": method, **overall, "confusions": confusions, "recordings": rows}))
    else:
        print(f"method: {method}")
        print_table(rows + [{"recording": "all", **overall}] * (len(rows) > 1), "recording")
        _print_confusions(confusions)
