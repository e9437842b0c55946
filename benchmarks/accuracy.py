#!/usr/bin/env python3
"""Error, right room and right floor on the public recordings, without a survey and with one, beside the baselines.

Then: how it holds up with an anchor silent, another tag, a fast tag and wrong yaws, and in simulated rooms of other
sizes. It needs PyTorch, unless --models holds the models from an earlier run.

example: benchmarks/accuracy.py --sites ~/recordings
"""

import argparse
import json
import logging
import multiprocessing
import os
import tempfile
import time
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np
from harness import SITES, describe_machine, json_file, run_main
from rooms import BUILDING, ROOMS, simulated_survey
from simplest import loudest, nearest_neighbours

from blepos_edge.base.errors import UserError
from blepos_edge.config.load import load_site
from blepos_edge.data.recording import Recording, join_recordings
from blepos_edge.inference.model import Model, load_model
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay_positions
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import Route, walk, wander
from blepos_edge.site import Site, Tag, TagList, Zone
from blepos_edge.sources.gate import Gate
from blepos_edge.survey.evaluate import Scores, join_scores, score
from blepos_edge.survey.improve import improve
from blepos_edge.survey.load import load_survey
from blepos_edge.survey.stretches import stretches

SPLITS = {  # the site, what to train on, and what to test on
    "cnr": ("cnr", "walk*-run[12].*", {"cnr, three walks": "walk*-run3.*"}),
    "unseen": ("cnr", "walk[13]-run[12].*", {"cnr, unseen path": "walk2-run3.*"}),
    "ceiling": ("ceiling", "survey.*", {"ceiling standing": "standing.*", "ceiling walks": "walks.*"}),
    "tetam": ("tetam", "survey.*", {"tetam walks": "walk-*", "tetam nine months later": "nine-months-later.*"}),
    "house": ("house", "walk-through.*", {"house, test": "test.*", "house, earlier": "earlier.*"}),
    "sparse": ("sparse", "walk-through.*", {"sparse, test": "test.*", "sparse, earlier": "earlier.*"}),
}
BUILDINGS = ("house", "sparse", "aisles", "building")  # which are measured without a survey; the last is simulated
EVERY_NAME = list({**SPLITS, **dict.fromkeys(BUILDINGS), **ROOMS})


def load(sites: Path, split: str, pattern: str) -> Tuple[Site, List[Recording]]:
    folder = sites / SPLITS[split][0]
    site = load_site(folder / "site.toml")
    return site, [load_survey(site, path) for path in sorted(folder.glob(pattern))]


def trained(site: Site, surveys: Sequence[Recording], path: Path) -> Tuple[Model, Optional[float]]:
    """The default model, and the seconds that its training took, unless it was already there."""
    start_s = time.monotonic()
    if path.exists():
        return load_model(path), None
    from blepos_edge.training.train import TRAINERS, train

    path.write_bytes(train(site, surveys, TRAINERS["fusion"]).onnx_bytes)
    return load_model(path), time.monotonic() - start_s


def measure(site: Site, model: Optional[Model], tests: Sequence[Recording]) -> Dict[str, float]:
    return summarise([score(site, model, test) for test in tests])


def summarise(scores: Sequence[Scores]) -> Dict[str, float]:
    """A summary whose `mean_m` is the mean of the recordings' means."""
    summary = join_scores(scores).summary()
    if "mean_m" in summary:
        summary["mean_m"] = float(np.mean([part.error_m.mean() for part in scores]))
    return summary


def baselines(site: Site, surveys: Sequence[Recording], tests: Sequence[Recording]) -> Dict[str, Dict[str, float]]:
    found = {"loudest": summarise([loudest(site, test) for test in tests])}
    if surveys:
        found["knn"] = summarise(nearest_neighbours(site, surveys, tests))
    return found


def stress(site: Site, model: Model, tests: Sequence[Recording]) -> Dict[str, float]:
    """The surveyed error with the worst choice of one silent anchor, and with a louder and a quieter tag."""
    silent = [[test.take(test.reports.anchor != index) for test in tests] for index in range(len(site.anchors))]
    found = {"worst silent anchor": max(measure(site, model, parts)["mean_m"] for parts in silent)}
    for shift_db in (10, -10):
        shifted = [
            t._replace(reports=t.reports._replace(measured=t.reports.measured + np.float32([shift_db, 0, 0])))
            for t in tests
        ]
        found[f"RSSI {shift_db:+d} dB"] = measure(site, model, shifted)["mean_m"]
    return found


def after_wrong_yaws(site: Site, surveys: Sequence[Recording], tests: Sequence[Recording]) -> Dict[str, float]:
    wrong = site._replace(anchors=tuple(anchor._replace(yaw_deg=anchor.yaw_deg + 20) for anchor in site.anchors))
    fitted = improve(wrong, surveys).site
    return {
        "no survey, every yaw 20 degrees off": measure(wrong, None, tests)["mean_m"],
        "the same after calibrate": measure(fitted, None, tests)["mean_m"],
    }


def forklift(site: Site) -> Dict[str, float]:
    """Geometry's error on one route at two speeds."""
    rng, found = np.random.default_rng(0), {}
    route = wander(site, 600, 1.0, rng)
    length_m = np.append(0, np.linalg.norm(np.diff(route.place_m, axis=0), axis=1).cumsum())
    for name, speed_m_s, tag in (
        ("walker at 1 m/s", 1.0, Tag("a")),
        ("forklift at 3 m/s", 3.0, Tag("a", max_speed_m_s=3.0)),
    ):
        own, paced = site._replace(tags=TagList([tag])), Route(length_m / speed_m_s, route.place_m)
        survey = join_recordings(list(walk(Room(own), [b"a"], [paced], paced.time_s[-1], 10.0, rng)))
        found[f"no survey, {name}"] = measure(own, None, [survey])["mean_m"]
    return found


def zones_east_of(
    site: Site, model: Optional[Model], part: Recording, border_m: float
) -> Tuple[np.ndarray, np.ndarray]:
    """The time of each position, and whether its zone is the one east of a border."""
    east = Zone("east", np.array([[0, -99], [99, -99], [99, 99], [0, 99]]) + np.array([border_m, 0.0]))
    found = list(replay_positions(Pipeline(site._replace(zones=(east,)), model), Gate(site).passed([part])))
    return np.array([each.time_s[0] for each in found]), np.array([bool(each.zone[0]) for each in found])


def zone_figures(site: Site, model: Optional[Model], tests: Sequence[Recording]) -> str:
    """With a border right through each spot where the tag stands, or else with borders across its walks."""
    changes, delays_s = [], []
    for part in (part.take(part.has_place) for test in tests for part in stretches(test)):
        time_s, x_m = part.reports.time_s, part.truth_m[:, 0]
        if not np.ptp(part.truth_m, axis=0).any():
            position_s, east = zones_east_of(site, model, part, x_m[0])
            changes.append(np.count_nonzero(np.diff(east[position_s > time_s[0] + 5])))
        for border_m in np.arange(x_m.min() + 1.1, x_m.max() - 1.1, 1.5):
            position_s, east = zones_east_of(site, model, part, border_m)
            for row in np.flatnonzero(np.diff(x_m > border_m)) + 1:
                shown_s = position_s[(position_s >= time_s[row]) & (east == (x_m[row] > border_m))]
                delays_s.append(shown_s[0] - time_s[row] if len(shown_s) else time_s[-1] - time_s[row])
    if changes:
        spells = f"{np.count_nonzero(changes)} of {len(changes)} standing spells"
        return f"on a border, {spells} changed zone after their first 5 s, {sum(changes)} times in all"
    if not delays_s:
        return "no walk goes far enough east or west"
    median_s, p90_s = np.percentile(delays_s, [50, 90])
    return f"{len(delays_s)} crossings showed after {median_s:.1f} s at the median, and 90 % within {p90_s:.1f} s"


def building_rows(name: str, sites: Path) -> List[Dict[str, Any]]:
    surveys = []
    if name == "building":
        site, rate_hz = BUILDING
        surveys = [simulated_survey(site, 900, rate_hz, 1, tag_count=4)]
        tests = {"simulated building": simulated_survey(site, 600, rate_hz, 2, tag_count=4)}
    elif name == "aisles":
        site = load_site(sites / name / "site.toml")
        tests = {name: load_survey(site, sites / name / "walk.csv.gz")}
    else:
        site, surveys = load(sites, name, SPLITS[name][1])
        tests = {title: load(sites, name, pattern)[1][0] for title, pattern in SPLITS[name][2].items()}
    cases = [(title, site, test) for title, test in tests.items()]
    if site.zones:
        title, _, test = cases[0]
        cases.append(
            (f"{title}, no walls", site._replace(zones=tuple(z._replace(walls=False) for z in site.zones)), test)
        )
    return [
        {
            "test": title,
            "real": name != "building",
            "geometry": measure(each, None, [test]),
            **baselines(each, surveys, [test]),
        }
        for title, each, test in cases
    ]


def rows_of(job: Tuple[str, Path, Path]) -> List[Dict[str, Any]]:
    name, sites, models = job
    logging.disable(logging.WARNING)
    if name in BUILDINGS:
        return building_rows(name, sites)
    if name in SPLITS:
        site, surveys = load(sites, name, SPLITS[name][1])
        tests = {title: load(sites, name, pattern)[1] for title, pattern in SPLITS[name][2].items()}
    else:
        site, rate_hz = ROOMS[name]
        surveys, tests = (
            [simulated_survey(site, 900, rate_hz, 1)],
            {f"simulated {name}": [simulated_survey(site, 600, rate_hz, 2)]},
        )
    model, training_s = trained(site, surveys, models / f"{name.replace(' ', '-')}.onnx")
    rows = []
    for title, recordings in tests.items():
        also = stress(site, model, recordings) if title in ("cnr, three walks", "tetam walks") else {}
        also.update(
            after_wrong_yaws(site, surveys, recordings) if name == "cnr" else forklift(site) if name == "office" else {}
        )
        figures = {"geometry": measure(site, None, recordings), "fusion": measure(site, model, recordings)}
        zones = {
            method: zone_figures(site, each, recordings)
            for method, each in (("geometry", None), ("fusion", model))
            if name in SPLITS
        }
        rows.append(
            {
                "test": title,
                "real": name in SPLITS,
                **baselines(site, surveys, recordings),
                **figures,
                "training_s": training_s,
                "also": also,
                "zones": zones,
            }
        )
    return rows


def print_zone_rows(rows: List[Dict[str, Any]]) -> None:
    print(f"{'':34}{'':14}{'loudest anchor':24}{'surveyed kNN':24}no survey (geometry)")
    print(f"{'test':34}true changes  " + "  room   floor  changes " * 3)
    for row in rows:
        figures = (row[key] for key in ("loudest", "knn", "geometry"))
        cells = [f"{m['right_zone']:6.1%}  {m['right_floor']:6.1%}  {m['zone_changes']:7d} " for m in figures]
        print(f"{row['test']:34}{row['geometry']['true_zone_changes']:12d}  ", *cells, sep="")
    print()


def print_rows(rows: List[Dict[str, Any]]) -> None:
    zoned = [row for row in rows if "right_floor" in row["geometry"]]
    if zoned:
        print_zone_rows(zoned)
    rows = [row for row in rows if "mean_m" in row["geometry"]]
    print(f"{'':34}{'':20}{'no survey (geometry)':26}surveyed (fusion)")
    print(f"{'test':34}centroid m  kNN m   " + "mean m  held  radius/mean  " * 2 + "training s")
    for row in rows:
        knn = f"{row['knn']['mean_m']:5.2f}" if "knn" in row else ""
        cells = [
            f"{m['mean_m']:6.3f}  {m['accuracy_held']:4.0%}  {m['median_accuracy_m'] / m['mean_m']:11.1f}"
            for m in (row[method] for method in ("geometry", "fusion") if method in row)
        ]
        training = f"{row['training_s']:10.0f}" if row.get("training_s") else ""
        print(f"{row['test']:34}{row['loudest']['mean_m']:10.2f}  {knn:5} ", *cells, training, sep="  ")
    real = [row[method] for row in rows if row["real"] for method in ("geometry", "fusion") if method in row]
    if real:
        held, positions = [m["accuracy_held"] for m in real], [m["positions"] for m in real]
        print(
            f"\nOn the real rows, accuracy_m held {np.mean(held):.1%} by row "
            f"and {np.average(held, weights=positions):.1%} by position."
        )
        print(f"The lowest coverage of reports by positions was {min(m['coverage'] for m in real):.1%}.\n")
    for row in rows:
        for what, error_m in row.get("also", {}).items():
            print(f"{row['test']}: {what}: {error_m:.3f} m")
        for method, text in row.get("zones", {}).items():
            print(f"{row['test']}: zones by {method}: {text}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--sites", type=Path, default=SITES, metavar="DIR", help="the public recordings (default: $BLEPOS_SITES)"
    )
    parser.add_argument("--only", nargs="+", choices=EVERY_NAME, default=EVERY_NAME, help="run just these")
    parser.add_argument("--models", type=Path, metavar="DIR", help="keep the models here, and use those that are there")
    parser.add_argument("--json", type=json_file, metavar="FILE", help="also write the rows to this file")
    args = parser.parse_args()
    os.environ["TQDM_DISABLE"] = "1"
    names = [name for name in args.only if name in (*ROOMS, "building") or args.sites.is_dir()]
    if names != args.only:
        print(f"The public recordings are not in {args.sites}, so their rows are skipped.")
    if not names:
        raise UserError("there is nothing left to measure. Give --sites.")
    with tempfile.TemporaryDirectory() as scratch, multiprocessing.get_context("spawn").Pool(
        min(os.cpu_count() or 1, 4)
    ) as pool:
        models = args.models or Path(scratch)
        models.mkdir(parents=True, exist_ok=True)
        rows = [row for part in pool.map(rows_of, [(name, args.sites, models) for name in names], 1) for row in part]
        pool.close()
        pool.join()  # workers that are killed leave a semaphore behind
    print(describe_machine())
    print_rows(rows)
    if args.json:
        args.json.write_text(json.dumps({"machine": describe_machine(), "rows": rows}, indent=1))
    return 0


if __name__ == "__main__":
    run_main(main)
