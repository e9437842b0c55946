#!/usr/bin/env python3
"""Rerun the comparisons of "Adaptive Scheme of Denoising Autoencoder for Estimating Indoor Localization Based on RSSI
Analytics in BLE Environment", on a public recording and on simulations of the paper's two rooms.

As in the paper, each window is judged by itself and by its likeliest cell, with no tracker. The test is the last
fifth of the time at each surveyed spot, and for the recording also its walks. Only the row marked "as deployed" goes
through `blepos train` and the whole pipeline.

example: benchmarks/papers/autoencoder.py --quick
"""

import copy
from functools import partial
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence

from common import Row, load_data, parse_arguments, plot_table, run_jobs, write_tables  # isort: skip

import baselines
import numpy as np
import torch
from harness import run_main
from rooms import lattice, rectangle
from scipy.spatial import cKDTree

from blepos_edge.data.recording import Recording, join_recordings
from blepos_edge.inference.model import parse_model
from blepos_edge.positioning.methods.autoencoder import NOISE_SCHEMES, Autoencoder
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import Route, walk
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid
from blepos_edge.survey.evaluate import Scores, score
from blepos_edge.survey.examples import Examples, examples
from blepos_edge.survey.lessons import fitted_site
from blepos_edge.survey.plots import plot_error_map
from blepos_edge.survey.stretches import stretches, stretches_of, without_anchors
from blepos_edge.training.autoencoder import AutoencoderTrainer, DenoisingAutoencoder, Options, corrupt
from blepos_edge.training.train import train

SAME_SPOTS, WALKS = "same spots", "walks"
MAX_TESTS = 2000  # windows of each test
TITLES = {
    "table2": "The six methods of the paper's Table 2",
    "noise": "Noise scheme and factor",
    "history": "History length",
    "anchors": "Number of anchors",
    "cells": "Cell size",
}


class Data(NamedTuple):
    name: str
    site: Site
    training: List[Recording]  # stretches
    tests: Dict[str, List[Recording]]
    cell_m: Optional[float] = None

    def with_anchors(self, count: int) -> "Data":
        """With `count` of its anchors: each next one is the furthest from those chosen."""
        places_m, kept = np.array([anchor.position_m for anchor in self.site.anchors]), [0]
        while len(kept) < count:
            kept.append(int(cKDTree(places_m[kept]).query(places_m)[0].argmax()))
        dropped = [anchor.id for index, anchor in enumerate(self.site.anchors) if index not in kept]
        site, training = without_anchors(self.site, self.training, dropped)
        return self._replace(
            site=site,
            training=training,
            tests={k: without_anchors(self.site, v, dropped)[1] for k, v in self.tests.items()},
        )


def standing_data(
    name: str, site: Site, surveys: Sequence[Recording], walks: Sequence[Recording] = (), **more: Any
) -> Data:
    parts = stretches_of(surveys)
    late = [part.reports.time_s > np.percentile(part.reports.time_s, 80) for part in parts]
    training = [part.take(~is_late) for part, is_late in zip(parts, late)]
    tests = {
        SAME_SPOTS: [part.take(is_late) for part, is_late in zip(parts, late)],
        WALKS: [p for w in walks for p in stretches(w)],
    }
    site = fitted_site(site, training)
    return Data(name, site, training, {key: value for key, value in tests.items() if value}, **more)


def simulated_room(width_m: float, depth_m: float, cell_m: float, samples: int) -> Data:
    """Eight anchors round the edge, and a tag that stands in every cell for this many samples at 10 Hz."""
    site = rectangle(width_m, depth_m, [spot for spot in lattice(3, 3) if spot != (0.5, 0.5)], 1.5)
    routes = [Route(np.zeros(1), spot_m[None]) for spot_m in Grid.over(site.box_m, cell_m).centres_m()]
    ids = [b"%d" % number for number in range(len(routes))]
    survey = join_recordings(list(walk(Room(site), ids, routes, samples / 10, 10.0, np.random.default_rng(0))))
    return standing_data(f"simulated {width_m} x {depth_m} m", site, [survey], cell_m=cell_m)


class Trial:
    """One data set under one set of options, with its examples."""

    def __init__(self, data: Data, effort: float, **changes: Any) -> None:
        self.data = data
        self.trainer = AutoencoderTrainer(
            data.site, effort=effort, options=Options(**{"cell_m": data.cell_m, **changes})
        )
        self.trainer.lay_out(data.training)
        self.settings, self.options = self.trainer.settings, self.trainer.options
        self.training = self._examples(data.training)
        self.tests = {name: self._examples(parts, MAX_TESTS) for name, parts in data.tests.items()}

    def _examples(self, parts: List[Recording], most: int = 10**9) -> Examples:
        parts = [part for part in parts if part.reports.size]
        found = examples(self.data.site, parts, Autoencoder(self.data.site.anchors, self.settings, len(parts)).inputs)
        rows = np.random.default_rng(0).permutation(len(found.inputs))[:most]
        return found.take(rows)

    def as_dbm(self, inputs: np.ndarray) -> np.ndarray:
        """(examples, anchors, samples), with NaN for silence."""
        low_dbm, high_dbm = self.settings["rssi_range_dbm"]
        return np.where(inputs > 0, low_dbm + inputs * (high_dbm - low_dbm), np.nan).reshape(
            len(inputs), -1, self.options.history
        )

    def kalman_filtered(self, inputs: np.ndarray) -> np.ndarray:
        low_dbm, high_dbm = self.settings["rssi_range_dbm"]
        smoothed_dbm = baselines.unscented_filter(self.data.site, self.as_dbm(inputs), self.settings["sample_s"])
        return np.nan_to_num((smoothed_dbm - low_dbm) / (high_dbm - low_dbm)).reshape(inputs.shape).astype(np.float32)

    @torch.no_grad()
    def denoised(self, autoencoder: DenoisingAutoencoder, inputs: np.ndarray) -> np.ndarray:
        samples = torch.from_numpy(inputs).reshape(len(inputs), 1, -1, self.options.history)
        return autoencoder(corrupt(samples, self.options)).numpy().reshape(inputs.shape) * (inputs > 0)

    def classify(
        self, encoder: torch.nn.Module, labels: Row, prepare: Callable = np.asarray, map_path: Optional[Path] = None
    ) -> List[Row]:
        self.trainer.learn(prepare(self.training.inputs), self.training.truth_m, encoder)
        rows, cells_m = [], np.array(self.settings["cells_m"])
        for name, test in self.tests.items():
            with torch.no_grad():
                chances = self.trainer.network(torch.from_numpy(prepare(test.inputs))).numpy()
            likeliest = chances.argmax(axis=1)
            rows.append(self._row(labels, name, cells_m[likeliest]))
            rows[-1]["right cell %"] = round(100 * float(np.mean(likeliest == cKDTree(cells_m).query(test.truth_m)[1])))
            rows[-1]["weighted mean error m"] = float(np.linalg.norm(chances @ cells_m - test.truth_m, axis=1).mean())
            if map_path and name == SAME_SPOTS:
                scores = Scores(test.time_s, cells_m[likeliest], test.truth_m, test.floor, *[np.empty(0)] * 5)
                plot_error_map(
                    self.data.site,
                    f"{self.data.name}: error of the likeliest cell",
                    scores,
                    Grid.over(self.data.site.box_m, self.settings["cell_m"]),
                    map_path,
                )
        return rows

    def trilaterate(self, labels: Row, prepare: Callable = np.asarray) -> List[Row]:
        site = self.data.site
        return [
            self._row(
                labels,
                name,
                baselines.trilaterate(site, baselines.distances_m(site, self.as_dbm(prepare(test.inputs))[..., -1])),
            )
            for name, test in self.tests.items()
        ]

    def _row(self, labels: Row, test: str, places_m: np.ndarray) -> Row:
        error_m = float(np.linalg.norm(places_m - self.tests[test].truth_m, axis=1).mean())
        return {"data": self.data.name, "test": test, **labels, "error m": error_m}


def operations(network: torch.nn.Module, example: torch.Tensor) -> int:
    """Floating-point operations of one pass, as PyTorch counts them."""
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network(example)
    return counter.get_total_flops()


def table2(data: Data, effort: float, folder: Path) -> List[Row]:
    trial = Trial(data, effort)
    trainer, one = trial.trainer, torch.zeros(1, trial.trainer.input_size)
    trainer.pretrain()
    denoiser = copy.deepcopy(trainer.autoencoder)
    filtering = baselines.UNSCENTED_STEP_OPERATIONS * trainer.input_size
    denoising = operations(denoiser, one.reshape(1, 1, -1, trial.options.history))
    searching = 3 * len(data.site.anchors) * len(baselines.floor_m(data.site))
    map_path = folder / f"map-{'-'.join(data.name.split())}.png"
    rows = []
    for method, encoder, prepare, extra in (
        ("autoencoder, pretrained", trainer.autoencoder.encoder, np.asarray, 0),
        ("autoencoder, not pretrained", DenoisingAutoencoder(trial.options.history).encoder, np.asarray, 0),
        ("Kalman filter and classifier", torch.nn.Identity(), trial.kalman_filtered, filtering),
    ):
        found = trial.classify(encoder, {"table": "table2", "method": method}, prepare, None if rows else map_path)
        rows += [{**row, "operations a fix": operations(trainer.network, one) + extra} for row in found]
    for method, prepare, extra in (
        ("trilateration", np.asarray, 0),
        ("Kalman filter and trilateration", trial.kalman_filtered, filtering),
        ("autoencoder and trilateration", partial(trial.denoised, denoiser), denoising),
    ):
        rows += [
            {**row, "operations a fix": searching + extra}
            for row in trial.trilaterate({"table": "table2", "method": method}, prepare)
        ]
    return sorted(rows, key=lambda row: row["test"])


def sweep_point(data: Data, effort: float, labels: Row, **changes: Any) -> List[Row]:
    trial = Trial(data, effort, **changes)
    trial.trainer.pretrain()
    return trial.classify(trial.trainer.autoencoder.encoder, labels)


def as_deployed(
    name: str, site: Site, surveys: Sequence[Recording], walks: Sequence[Recording], effort: float
) -> List[Row]:
    model = parse_model(
        Path("model"), train(site, surveys, lambda at: AutoencoderTrainer(at, effort=effort)).onnx_bytes
    )
    error_m = float(np.mean([score(site, model, test).error_m.mean() for test in walks]))
    return [{"data": name, "test": WALKS, "table": "table2", "method": "autoencoder, as deployed", "error m": error_m}]


def main() -> int:
    args = parse_arguments(__doc__, "autoencoder")
    site, surveys, walks = load_data(args, "tetam", "survey.*", "walk-*")
    args.out.mkdir(parents=True, exist_ok=True)
    quick, effort = args.quick, args.effort or (0.1 if args.quick else 0.4)
    recorded = standing_data(site.name, site, surveys, walks)
    small, large = (simulated_room(*size_m, 150 if quick else 500) for size_m in ((3, 2, 0.2), (9, 7.65, 0.7)))
    jobs = [partial(as_deployed, site.name, site, surveys, walks, args.effort or (0.3 if quick else 1.0))]
    jobs += [partial(table2, data, effort, args.out) for data in (recorded, small, large)]
    for data in (recorded, small):
        usual_m, anchor_count = Trial(data, effort).settings["cell_m"], len(data.site.anchors)
        for scheme in NOISE_SCHEMES:
            for factor in (0.1, 0.7) if quick else (0.1, 0.3, 0.5, 0.7, 0.9):
                labels = {"table": "noise", "scheme": scheme, "factor": factor}
                jobs.append(partial(sweep_point, data, effort, labels, noise_scheme=scheme, noise_factor=factor))
        for history in range(10, 51, 20 if quick else 10):
            jobs.append(partial(sweep_point, data, effort, {"table": "history", "samples": history}, history=history))
        for count in sorted({min(count, anchor_count) for count in (3, 4, 6, 8, anchor_count)}):
            jobs.append(partial(sweep_point, data.with_anchors(count), effort, {"table": "anchors", "anchors": count}))
        for times in (1, 2, 3):
            labels = {"table": "cells", "times the spacing": times, "cell m": times * usual_m}
            jobs.append(partial(sweep_point, data, effort, labels, cell_m=times * usual_m))

    rows = run_jobs(jobs)
    write_tables(args.out, TITLES, rows[1:] + rows[:1])
    for table, x in (
        ("table2", "method"),
        ("noise", "factor"),
        ("history", "samples"),
        ("anchors", "anchors"),
        ("cells", "times the spacing"),
    ):
        plot_table(
            args.out, table, TITLES[table], rows, x, "error m", ["data", "test"] + ["scheme"] * (table == "noise")
        )
    return 0


if __name__ == "__main__":
    run_main(main)
