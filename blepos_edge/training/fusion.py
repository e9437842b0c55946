"""The network of `fusion`, and its training on walks through the survey's radio map."""

from typing import Sequence

import numpy as np
import torch
from torch import nn

from blepos_edge.data.recording import Recording
from blepos_edge.data.reports import RSSI
from blepos_edge.positioning.methods.fusion import LEAST_SCALE_M, OUT_LOG_SCALE, OUT_MOVING, OUT_OFFSET_M, Fusion
from blepos_edge.survey.evaluate import Scores
from blepos_edge.survey.examples import Examples
from blepos_edge.survey.spots import unfolded
from blepos_edge.training.episodes import SIDE_BY_SIDE, Episodes
from blepos_edge.training.radio_map import fit_radio_map
from blepos_edge.training.trainer import Trainer

# These are tuned with benchmarks/accuracy.py.
TIME_CONSTANTS_S = (0.3, 1.5, 6.0)
WIDTH = 128
STEPS, BATCH_SIZE, LEARNING_RATE = 16_000, 256, 5e-3
EPISODES = 96_000
FREEDOM = 4.0  # of the Student-t whose scale the network learns
SPREAD_SCALE = 0.9  # the scale is learnt under months of drift, and for fixes that the tracker then improves


class FusionNetwork(nn.Module):
    def __init__(self, input_mean: np.ndarray, spread_m: float) -> None:
        super().__init__()
        self.input_mean = nn.Buffer(torch.from_numpy(input_mean))
        self.output_scale = nn.Buffer(torch.tensor([spread_m, spread_m, 1.0, 1.0, 1.0]))
        hidden = [layer for size in (len(input_mean), WIDTH, WIDTH) for layer in (nn.Linear(size, WIDTH), nn.SiLU())]
        self.layers = nn.Sequential(*hidden, nn.Linear(WIDTH, Fusion.output_size))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.layers(inputs - self.input_mean) * self.output_scale


def loss(outputs: torch.Tensor, offsets_m: torch.Tensor, moving: torch.Tensor) -> torch.Tensor:
    """The likelihood teaches the scale; the plain distance keeps hard places from being given up."""
    errors_m = outputs[:, OUT_OFFSET_M] - offsets_m
    scales_m = LEAST_SCALE_M + outputs[:, OUT_LOG_SCALE].exp()
    squared_mahalanobis = ((errors_m / scales_m) ** 2).sum(1)
    negative_log_likelihood = (FREEDOM / 2 + 1) * torch.log1p(squared_mahalanobis / FREEDOM) + scales_m.log().sum(1)
    distances_m = ((errors_m**2).sum(1) + 1e-3).sqrt()
    return (negative_log_likelihood + distances_m).mean() + nn.functional.binary_cross_entropy_with_logits(
        outputs[:, OUT_MOVING], moving
    )


class FusionTrainer(Trainer):
    method = Fusion.name

    def fit_network(self, parts: Sequence[Recording], means: Examples) -> None:
        site = self.site
        radio_map = fit_radio_map(site, self.calibration, means)
        self.settings = {
            "time_constants_s": TIME_CONSTANTS_S,
            "usual_rssi_dbm": np.nan_to_num(radio_map.mean[..., RSSI].mean(axis=0, dtype=float), nan=-70).tolist(),
            "centre_m": site.box_m.mean(axis=0).tolist(),
            "spread_scale": SPREAD_SCALE,
            "surveyed_spots_m": unfolded(radio_map.spots_m, radio_map.spot_floor).round(2).tolist(),
        }
        method = Fusion(site.anchors, self.settings, SIDE_BY_SIDE)
        inputs, truth_m, moving = Episodes(site, means, radio_map, self.rng).examples(method, EPISODES * self.effort)
        self.input_size, offsets_m = method.input_size, (truth_m - self.settings["centre_m"]).astype(np.float32)
        self.network = FusionNetwork(inputs.mean(axis=0), float(np.ptp(site.box_m, axis=0).max()) / 4)
        examples = [torch.from_numpy(column) for column in (inputs, offsets_m, moving.astype(np.float32))]

        def loss_of(batch: torch.Tensor) -> torch.Tensor:
            return loss(self.network(examples[0][batch]), examples[1][batch], examples[2][batch])

        optimiser = torch.optim.AdamW(self.network.parameters(), LEARNING_RATE, fused=True)
        self.descend("training", optimiser, loss_of, np.ones(len(inputs)), STEPS, BATCH_SIZE)

    def learn_errors(self, held_out: Scores) -> None:
        """Widen the scale if the radius held too few validation errors. One survey cannot justify narrowing it."""
        shortfall = np.percentile(held_out.error_m / held_out.accuracy_m, 90)
        self.settings["spread_scale"] = SPREAD_SCALE * float(np.clip(shortfall, 1, 2))
