#!/usr/bin/env python3
"""What `calibrate` and `train` make of a survey: of a whole one, and of a few scattered spots or rooms of it.

Each is tested on other public recordings of its site, beside no survey at all. Without PyTorch, `train` is left out.

example: benchmarks/calibration.py --only house sparse
"""

import argparse
import importlib.util
import logging
import multiprocessing
import os
from pathlib import Path
from typing import Dict, List, NamedTuple, Sequence

import numpy as np
from accuracy import SPLITS, load, measure
from harness import SITES, describe_machine, run_main

from blepos_edge.base.errors import UserError
from blepos_edge.data.recording import Recording
from blepos_edge.inference.model import parse_model
from blepos_edge.survey.improve import improve

HOUSES = ("house", "sparse")
SPOT_COUNTS, ROOM_COUNTS = (6, 10, 16), (3,)
SPOT_RADIUS_M, SPOT_GAP_M = 0.2, 1.2

Figures = Dict[str, float]


class Case(NamedTuple):
    split: str
    count: int  # of spots or rooms; 0 for the whole survey
    seed: int
    trains: bool


class Row(NamedTuple):
    case: Case
    test: str
    figures: Dict[str, Figures]  # by the command; "none" is without a survey


def few_spots(surveys: Sequence[Recording], count: int, rng: np.random.Generator) -> List[Recording]:
    spots_m: List[np.ndarray] = []
    places_m = np.unique(np.concatenate([survey.truth_m[survey.has_place] for survey in surveys]).round(1), axis=0)
    for place_m in rng.permutation(places_m):
        if len(spots_m) < count and all(np.linalg.norm(place_m - spot_m) > SPOT_GAP_M for spot_m in spots_m):
            spots_m.append(place_m)
    gaps_m = [np.linalg.norm(survey.truth_m[:, None] - spots_m, axis=2) for survey in surveys]
    parts = [survey.take((gap_m < SPOT_RADIUS_M).any(axis=1)) for survey, gap_m in zip(surveys, gaps_m)]
    return [part for part in parts if part.reports.size]


def few_rooms(surveys: Sequence[Recording], count: int, rng: np.random.Generator) -> List[Recording]:
    visited = np.unique(np.concatenate([survey.true_zone[survey.has_truth] for survey in surveys]))
    rooms = rng.choice(visited, count, replace=False)
    return [survey.take(np.isin(survey.true_zone, rooms)) for survey in surveys]


def rows_of(case: Case) -> List[Row]:
    logging.disable(logging.WARNING)
    _, survey_pattern, test_patterns = SPLITS[case.split]
    site, surveys = load(SITES, case.split, survey_pattern)
    if case.count:
        thin_out = few_rooms if case.split in HOUSES else few_spots
        surveys = thin_out(surveys, case.count, np.random.default_rng(case.seed))
    results = {"none": (site, None), "calibrate": (improve(site, surveys).site, None)}
    if case.trains:
        from blepos_edge.training.train import TRAINERS, train

        results["train"] = (site, parse_model(Path("model"), train(site, surveys, TRAINERS["fusion"]).onnx_bytes))
    rows = []
    for title, pattern in test_patterns.items():
        tests = load(SITES, case.split, pattern)[1]
        rows.append(Row(case, title, {command: measure(*result, tests) for command, result in results.items()}))
    return rows


def worsening(before: Figures, after: Figures) -> float:
    """As a share of the mean error, or of the right zones."""
    if "mean_m" in before:
        return after["mean_m"] / before["mean_m"] - 1
    return 1 - after["right_zone"] / before["right_zone"]


def describe(figures: Figures) -> str:
    if "mean_m" in figures:
        return f"{figures['mean_m']:.3f} m, held {figures['accuracy_held']:.0%}"
    return f"{figures['right_zone']:.1%} {figures['right_floor']:.1%} {figures['zone_changes']:3d}"


def print_extremes(title: str, rows: Sequence[Row], command: str) -> None:
    pairs = [(row.figures["none"], row.figures[command]) for row in rows if command in row.figures]
    if pairs:
        changes = [worsening(*pair) for pair in pairs]
        held = min(after.get("accuracy_held", 1.0) for _, after in pairs)
        print(
            f"{command}, {title}: of {len(pairs)} tests, the worst is {max(changes):+.1%} and the mean "
            f"{np.mean(changes):+.1%}; {sum(change > 0.03 for change in changes)} are over 3 % worse; "
            f"the radius held at least {held:.0%}"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=list(SPLITS), default=list(SPLITS), help="run just these")
    parser.add_argument("--draws", type=int, default=4, metavar="N", help="of each size; `train` gets the first")
    parser.add_argument("--no-train", action="store_true", help="leave `train` out, which takes most of the time")
    args = parser.parse_args()
    if not SITES.is_dir():
        raise UserError(f"the public recordings are not in {SITES}. Set BLEPOS_SITES.")
    os.environ["TQDM_DISABLE"] = "1"
    trains = bool(importlib.util.find_spec("torch")) and not args.no_train
    cases = [Case(split, 0, 0, trains) for split in args.only]
    for split in (split for split in args.only if split != "unseen"):
        counts = ROOM_COUNTS if split in HOUSES else SPOT_COUNTS
        cases += [Case(split, count, seed, trains and not seed) for count in counts for seed in range(args.draws)]

    print(describe_machine())
    print(f"{'test':26}{'survey':10}{'no survey':22}{'calibrate':22}train")
    rows: List[Row] = []
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        for row in (row for part in pool.imap(rows_of, cases) for row in part):
            survey = f"{row.case.count}, #{row.case.seed}" if row.case.count else "whole"
            cells = "".join(f"{describe(figures):22}" for figures in row.figures.values())
            print(f"{row.test:26}{survey:10}{cells}", flush=True)
            rows.append(row)
        pool.close()
        pool.join()
    for command in ("calibrate", "train"):
        print_extremes("whole surveys", [row for row in rows if not row.case.count], command)
        print_extremes("a few spots or rooms", [row for row in rows if row.case.count], command)
    return 0


if __name__ == "__main__":
    run_main(main)
