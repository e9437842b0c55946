#!/usr/bin/env python3
"""Rerun the comparisons of "A Bluetooth Indoor Positioning System Based on Deep Learning with RSSI and AoA".

The data is the public set that the paper used, without its east anchor. As in the paper, each window is judged by
itself, with no tracker; only the rows marked "as deployed" go through `blepos train` and the whole pipeline.

example: benchmarks/papers/cnn_attention.py --quick
"""

import copy
from functools import partial
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Sequence

from common import Row, load_data, parse_arguments, plot_table, run_jobs, write_tables  # isort: skip

import numpy as np
import torch
from baselines import triangulate, trilaterate
from harness import run_main
from rooms import rectangle, simulated_survey

from blepos_edge.base.errors import UserError
from blepos_edge.data.recording import Recording
from blepos_edge.data.reports import AZIMUTH, RSSI
from blepos_edge.inference.model import parse_model
from blepos_edge.positioning.methods.cnn_attention import CnnAttention
from blepos_edge.radio import model as radio
from blepos_edge.site import Site
from blepos_edge.survey.evaluate import score
from blepos_edge.survey.examples import examples
from blepos_edge.survey.lessons import fitted_site
from blepos_edge.survey.stretches import stretches_of, without_anchors
from blepos_edge.training.cnn_attention import LEARNING_RATE, CnnAttentionTrainer, filter_settings
from blepos_edge.training.train import train

EAST_ANCHOR = "6503"
RANDOM, HELD_OUT = "random 9:1", "held-out runs"
METHODS = ("RSSI trilateration", "angle triangulation", "network on angles", "full method")
PAPER_RATE = 0.01
LAYERS = {
    "dropout alone": dict(batch_norm=False, activation=torch.nn.Identity),
    "and batch norm": dict(activation=torch.nn.Identity),
    "and ReLU": dict(activation=torch.nn.ReLU),
    "and leaky ReLU instead": {},
}
FILTERS = {  # changes to the settings of the distance filter and of the angle filter
    "off": (dict(median_count=1, average_count=1), dict(process_scale=1e9)),
    "as written": ({}, dict(process_scale=1.0, control_input=True)),
    "without the control input": ({}, dict(process_scale=1.0)),
    "and with Q scaled down (the default)": ({}, {}),
    "with the control input and Q scaled down": ({}, dict(control_input=True)),
}
TITLES = {
    "methods": "The four methods",
    "snr": "White noise added to each feature; random 9:1 split",
    "height": "The tag's height, at an SNR of 5 dB; simulated, random 9:1 split",
    "layers": "Layer ablation",
    "optimisers": "Optimisers; random 9:1 split",
    "filters": "Filters",
}


class Data(NamedTuple):
    """Filtered readings, (examples, anchors, 3), with the truth and a mask of the examples to test on."""

    site: Site
    settings: Dict[str, Any]
    filtered: np.ndarray
    truth_m: np.ndarray
    run: np.ndarray  # the stretch of each example
    is_test: np.ndarray

    def split(self, protocol: str) -> "Data":
        return (
            self
            if protocol == HELD_OUT
            else self._replace(is_test=np.random.default_rng(0).random(len(self.run)) < 0.1)
        )

    def with_noise(self, snr_db: float) -> "Data":
        """A feature's power is taken as its variance."""
        noise = np.random.default_rng(1).standard_normal(self.filtered.shape) * np.nan_to_num(self.filtered).std(axis=0)
        return self._replace(filtered=self.filtered + noise / 10 ** (snr_db / 20))


def with_fitted_path_loss(site: Site, surveys: Sequence[Recording]) -> Site:
    anchors = fitted_site(site, stretches_of(surveys)).anchors
    fitted = [(anchor.rssi_1m_dbm, anchor.path_loss_exponent) for anchor in anchors]
    return site._replace(
        anchors=tuple(a._replace(rssi_1m_dbm=dbm, path_loss_exponent=n) for a, (dbm, n) in zip(site.anchors, fitted))
    )


def prepare(site: Site, surveys: Sequence[Recording], tests: Sequence[Recording], changes: tuple = ({}, {})) -> Data:
    training, held_out = (stretches_of(group) for group in (surveys, tests))
    settings = filter_settings(site, training)
    settings["distance_filter"].update(changes[0])
    settings["angle_filter"].update(changes[1])
    found = examples(site, training + held_out, CnnAttention(site.anchors, settings, len(training + held_out)).filtered)
    return Data(site, settings, found.inputs, found.truth_m, found.stretch, found.stretch >= len(training))


def figures(errors_m: np.ndarray, run: np.ndarray) -> Row:
    """Over all windows, in which a long run counts for more; and with every run counting alike."""
    shares = {f"within {limit_m} m %": round(100 * float(np.mean(errors_m <= limit_m))) for limit_m in (0.3, 0.4, 0.5)}
    by_run_m = float(np.mean([errors_m[run == number].mean() for number in np.unique(run)]))
    return {
        "mean m": float(errors_m.mean()),
        "mean of runs m": by_run_m,
        "RMSE m": float(np.sqrt(np.mean(errors_m**2))),
        **shares,
    }


def experiment(data: Data, method: str, effort: float, labels: Row, layers: Any = (), **learning: Any) -> List[Row]:
    site, filtered, test = data.site, data.filtered.copy(), data.is_test
    if method == "RSSI trilateration":
        places_m = trilaterate(site, filtered[test, :, RSSI])
    elif method == "angle triangulation":
        places_m = triangulate(site, filtered[test, :, AZIMUTH:])
    else:
        filtered[..., RSSI] *= np.nan if method == "network on angles" else 1
        trainer = CnnAttentionTrainer(site, effort=effort)
        trainer.settings = copy.deepcopy(data.settings)
        halves = CnnAttention(site.anchors, trainer.settings, 1)
        vectors = halves.vectors(filtered)
        trainer.begin(vectors[~test], data.truth_m[~test], **dict(layers))
        trainer.learn(halves.standardise(vectors[~test]), data.truth_m[~test], "", **learning)
        with torch.no_grad():
            places_m = (
                trainer.network(torch.from_numpy(halves.standardise(vectors[test]))).numpy()
                + trainer.settings["centre_m"]
            )
    return [{**labels, **figures(np.linalg.norm(places_m - data.truth_m[test], axis=1), data.run[test])}]


def as_deployed(site: Site, surveys: Sequence[Recording], tests: Sequence[Recording], effort: float) -> List[Row]:
    model = parse_model(
        Path("model"), train(site, surveys, lambda at: CnnAttentionTrainer(at, effort=effort)).onnx_bytes
    )
    rows = []
    for name, each in (("full method", model), ("geometry", None)):
        errors_m = [score(site, each, test).error_m for test in tests]
        run = np.repeat(np.arange(len(tests)), [len(part) for part in errors_m])
        rows.append(
            {
                "table": "methods",
                "method": f"{name}, as deployed",
                "split": HELD_OUT,
                **figures(np.concatenate(errors_m), run),
            }
        )
    return rows


def angle_jitter_deg(data: Data) -> float:
    """The root-mean-square change of the filtered angles from one window to the next."""
    order = np.argsort(data.run, kind="stable")
    steps_deg = radio.wrap_deg(np.diff(data.filtered[order, :, AZIMUTH:], axis=0))[np.diff(data.run[order]) == 0]
    return float(np.sqrt(np.nanmean(steps_deg**2)))


def main() -> int:
    args = parse_arguments(__doc__, "cnn-attention")
    site, surveys, tests = load_data(args, "cnr", "walk*-run[12].*", "walk*-run3.*")
    if not any(anchor.angles for anchor in site.anchors):
        raise UserError(f"{site.path}: no anchor gives angles, which this paper is about.")
    if not args.site:
        (site, surveys), (_, tests) = (without_anchors(site, group, [EAST_ANCHOR]) for group in (surveys, tests))
    site, effort = with_fitted_path_loss(site, surveys), args.effort or (0.15 if args.quick else 0.6)
    data = prepare(site, surveys, tests)
    jobs = [partial(as_deployed, site, surveys, tests, args.effort or (0.3 if args.quick else 1.0))]

    def add(table: str, on: Data, method: str, labels: Row, **changes: Any) -> None:
        jobs.append(partial(experiment, on, method, effort, {"table": table, **labels}, **changes))

    for protocol in (RANDOM, HELD_OUT):
        for method in METHODS:
            add("methods", data.split(protocol), method, {"method": method, "split": protocol})
        for name, layers in LAYERS.items():
            add("layers", data.split(protocol), METHODS[-1], {"layers": name, "split": protocol}, layers=layers)
    for snr_db in range(0, 31, 15 if args.quick else 5):
        for method in METHODS:
            add("snr", data.split(RANDOM).with_noise(snr_db), method, {"SNR dB": snr_db, "method": method})
    for height_m in (0.0, 0.6, 1.5) if args.quick else (0.0, 0.3, 0.6, 0.9, 1.2, 1.5):
        room = rectangle(8, 5, [(0, 0), (1, 0), (0, 1)], 2.3, "direct")._replace(tag_height_m=height_m)
        survey = [simulated_survey(room, 900, 10, seed=1)]
        noisy = prepare(with_fitted_path_loss(room, survey), survey, []).split(RANDOM).with_noise(5)
        for method in METHODS:
            add("height", noisy, method, {"height m": height_m, "method": method})
    for name in ("RMSprop", "Adamax", "Adagrad", "SGD", "AdamW"):
        for rate in (PAPER_RATE,) if args.quick else (PAPER_RATE, LEARNING_RATE):
            labels = {"optimiser": name, "learning rate": rate}
            add("optimisers", data.split(RANDOM), METHODS[-1], labels, optimiser=getattr(torch.optim, name), rate=rate)
    for name, changes in FILTERS.items():
        changed = prepare(site, surveys, tests, changes)
        for protocol in (RANDOM, HELD_OUT):
            add(
                "filters",
                changed.split(protocol),
                METHODS[-1],
                {"filters": name, "split": protocol, "angle jitter deg": angle_jitter_deg(changed)},
            )

    rows = run_jobs(jobs)
    write_tables(args.out, TITLES, rows[2:] + rows[:2])
    for table, x, y, series in (
        ("methods", "method", "mean m", "split"),
        ("snr", "SNR dB", "RMSE m", "method"),
        ("height", "height m", "RMSE m", "method"),
        ("layers", "layers", "within 0.5 m %", "split"),
        ("optimisers", "optimiser", "within 0.5 m %", "learning rate"),
        ("filters", "filters", "mean m", "split"),
    ):
        plot_table(args.out, table, TITLES[table], rows, x, y, [series])
    return 0


if __name__ == "__main__":
    run_main(main)
