#!/usr/bin/env python3
"""How often anchor health finds an anchor that was knocked, what the knock then costs, and how often it blames another.

Each anchor of a recording in turn has its measurements altered. The recordings are simulated walks, and real ones if
the public recordings are there. Errors are means over the second half of a recording, and over the anchors.

example: benchmarks/knocks.py --models models
"""

import argparse
import logging
import multiprocessing
from pathlib import Path
from typing import Callable, Dict, Iterator, List, NamedTuple, Optional, Set, Tuple

import numpy as np
from harness import SITES, run_main
from rooms import BUILDING, ROOMS, simulated_survey

from blepos_edge.config.load import load_site
from blepos_edge.data.positions import Positions
from blepos_edge.data.recording import Recording, join_recordings
from blepos_edge.inference.model import Model, load_model
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay_positions
from blepos_edge.radio.model import wrap_deg
from blepos_edge.site import Site
from blepos_edge.survey.evaluate import compare
from blepos_edge.survey.load import load_survey

REAL = {"cnr": "walk?-run3.csv.gz", "ceiling": "standing.csv.gz", "tetam": "nine-months-later.csv.gz"}
NO_CHANGE = (1, 1, 1)


def knocked(
    recording: Recording, anchor: int, offsets: Tuple[float, ...], factors: Tuple[float, ...] = NO_CHANGE
) -> Recording:
    reports = recording.reports
    measured = reports.measured.copy()
    own = reports.anchor == anchor
    measured[own] = measured[own] * factors + offsets
    measured[own, 1] = wrap_deg(measured[own, 1])
    return recording._replace(reports=reports._replace(measured=measured))


def swapped(recording: Recording, first: int, second: int) -> Recording:
    anchor = recording.reports.anchor
    exchanged = np.where(anchor == first, second, np.where(anchor == second, first, anchor))
    return recording._replace(reports=recording.reports._replace(anchor=exchanged.astype(np.int32)))


class Knock(NamedTuple):
    conventions: Tuple[Optional[str], ...]  # of the anchors that it applies to
    alter: Callable[[Recording, int, int], Recording]  # is given an anchor and the next
    takes_both: bool = False


ANY_ANGLES = ("direct", "spherical", "polar")
KNOCKS = {
    "azimuth +30 degrees": Knock(ANY_ANGLES, lambda walk, anchor, _: knocked(walk, anchor, (0, 30, 0))),
    "azimuth mirrored": Knock(ANY_ANGLES, lambda walk, anchor, _: knocked(walk, anchor, (0, 0, 0), (1, -1, 1))),
    "a quarter turn": Knock(("polar",), lambda walk, anchor, _: knocked(walk, anchor, (0, 90, 0))),
    "a half turn": Knock(("polar",), lambda walk, anchor, _: knocked(walk, anchor, (0, 180, 0))),
    "RSSI -20 dB": Knock((*ANY_ANGLES, None), lambda walk, anchor, _: knocked(walk, anchor, (-20, 0, 0))),
    "cables swapped": Knock((*ANY_ANGLES, None), swapped, takes_both=True),
}


def watch(site: Site, recording: Recording, model: Optional[Model] = None) -> Tuple[Set[str], List[Positions]]:
    """The anchors that were ever set aside, and the positions."""
    pipeline = Pipeline(site, model)
    named: Set[str] = set()
    published = []
    for positions in replay_positions(pipeline, [recording.reports]):
        published.append(positions)
        if len(published) % 16 == 0:
            named.update(anchor.id for anchor in pipeline.health().anchors if anchor.problem)
    return named, published


def ever_set_aside(site: Site, recording: Recording, model: Optional[Model] = None) -> Set[str]:
    return watch(site, recording, model)[0]


def late_error_m(site: Site, recording: Recording, published: List[Positions]) -> float:
    scores = compare(site, recording, published)
    return float(scores.error_m[scores.time_s > np.median(scores.time_s)].mean())


def walk_of(name: str) -> Tuple[Site, Recording]:
    if name in ROOMS:
        site, rate_hz = ROOMS[name]
        return site, simulated_survey(site, 600, min(rate_hz, 3.0), seed=2, tag_count=2)
    site = load_site(SITES / name / "site.toml")
    parts = [load_survey(site, path) for path in sorted((SITES / name).glob(REAL[name]))]
    for before, part in zip(parts, parts[1:]):
        part.reports.time_s[:] += before.reports.time_s[-1] + 10
    return site, join_recordings(parts)


def knock_rows(job: Tuple[str, Optional[Path]]) -> List[str]:
    name, models = job
    logging.disable(logging.WARNING)
    site, walk = walk_of(name)
    methods = [None, load_model(models / f"{name}.onnx")] if models else [None]
    unplugged_m: Dict[Tuple[int, ...], List[float]] = {}
    rows = []
    for title, knock in KNOCKS.items():
        found, blamed, errors_m = [], 0, []
        for index in [index for index, anchor in enumerate(site.anchors) if anchor.angles in knock.conventions]:
            pair = (index, (index + 1) % len(site.anchors))
            guilty = pair[: 1 + knock.takes_both]
            altered = knock.alter(walk, *pair)
            runs = [watch(site, altered, model) for model in methods]
            if guilty not in unplugged_m:
                rest = walk.take(~np.isin(walk.reports.anchor, guilty))
                unplugged_m[guilty] = [late_error_m(site, rest, watch(site, rest, model)[1]) for model in methods]
            errors_m.append([[late_error_m(site, altered, run[1]) for run in runs], unplugged_m[guilty]])
            ids = {site.anchor_ids[anchor] for anchor in guilty}
            found.append(ids <= runs[0][0])
            blamed += len(runs[0][0] - ids)
        if found:
            means = "".join(f"{error_m:11.2f}" for error_m in np.mean(errors_m, axis=0).T.flat)
            rows.append(f"{name:12}{title:22}{f'{sum(found)} of {len(found)}':10}{blamed:13}{means}")
    return rows


def sound_recordings() -> Iterator[Tuple[str, Site, Recording]]:
    for name in ROOMS:
        yield (name, *walk_of(name))
    site, rate_hz = BUILDING
    walk = simulated_survey(site._replace(wall_loss_db=10), 900, rate_hz, seed=2, tag_count=4)
    yield "a building whose walls were not entered", site._replace(zones=()), walk
    for folder in sorted(SITES.glob("*/")) if SITES.is_dir() else ():
        for path in sorted(set(folder.glob("*.csv.gz")) - set(folder.glob("iq-*"))):
            site = load_site(folder / "site.toml")
            yield f"{folder.name}/{path.name}", site, load_survey(site, path)


def false_alarms(_: None) -> List[str]:
    logging.disable(logging.WARNING)
    named = {name: ever_set_aside(site, recording) for name, site, recording in sound_recordings()}
    alarms = [f"{name}: {', '.join(sorted(ids))}" for name, ids in named.items() if ids]
    return [f"Of {len(named)} sound recordings, {len(alarms)} had an anchor set aside.", *alarms]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", type=Path, metavar="DIR", help="also run the models that accuracy.py kept here")
    parser.add_argument("--only", nargs="+", choices=[*ROOMS, *REAL], help="knock anchors in just these")
    args = parser.parse_args()
    names = args.only or [*ROOMS, *(REAL if SITES.is_dir() else ())]
    print(f"{'':57}{'geometry, m':>22}{'fusion, m' * bool(args.models):>22}")
    print(f"{'recording':12}{'knock':22}{'found':10}others blamed" + "    knocked  unplugged" * (1 + bool(args.models)))
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        sound = pool.map_async(false_alarms, [None])
        for rows in pool.imap(knock_rows, [(name, args.models) for name in names]):
            print(*rows, sep="\n", flush=True)
        print("", *sound.get()[0], sep="\n")
        pool.close()
        pool.join()
    return 0


if __name__ == "__main__":
    run_main(main)
