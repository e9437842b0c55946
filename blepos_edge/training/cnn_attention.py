"""The CNN-attention paper's network, with the sizes of its Table 1, and its training."""

import math
import warnings
from typing import Any, Dict, List, Sequence

import numpy as np
import torch
from torch import nn

from blepos_edge.data.recording import Recording
from blepos_edge.data.reports import AZIMUTH, ELEVATION
from blepos_edge.positioning.methods.cnn_attention import CnnAttention
from blepos_edge.positioning.tracking.tracker import RADIUS_95
from blepos_edge.radio import model as radio
from blepos_edge.site import Site
from blepos_edge.survey.evaluate import Scores
from blepos_edge.survey.examples import Examples, examples
from blepos_edge.survey.spots import even_chances
from blepos_edge.survey.stretches import report_interval_s
from blepos_edge.training.trainer import Trainer
from blepos_edge.training.variation import copies_wanted, vary

CHANNELS, WIDTH, HEADS, FEEDFORWARD, DENSE = (4, 8, 12), 32, 4, 64, 128  # Specified: the paper's Table 1.

# The rest are tuned with benchmarks/papers/cnn_attention.py.
MAX_SIDE = 16  # longer vectors are projected to this length, or the outer product would cost more than it gives
STEPS, BATCH_SIZE = 3000, 64
LEARNING_RATE = 0.002  # at the paper's 0.01, training often stalls
COPIES = 12

# The paper counts samples. These spans are turned into counts at the survey's report rate.
MEDIAN_S, AVERAGE_S, MAX_COUNT = 0.3, 1.5, 63
# Second differences of noisy angles are thousands of degrees a second squared, and the paper's Q is made from them.
# It is scaled so that it stands for about this acceleration, that of a walker who passes an anchor.
ACCELERATION_DEG_S2 = 60.0


class SelfAttention(nn.Module):
    """One transformer layer. It is spelt out because torch's own needs a later opset than TensorRT 8.2 reads."""

    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.tokens = tokens
        self.query, self.key, self.value, self.merge = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.feedforward = nn.Sequential(nn.Linear(WIDTH, FEEDFORWARD), nn.LeakyReLU(), nn.Linear(FEEDFORWARD, WIDTH))
        self.norms = nn.ModuleList([nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)])
        self.dropout = nn.Dropout(0.1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            layer(x).reshape(-1, self.tokens, HEADS, WIDTH // HEADS).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        weights = torch.softmax(q @ k.transpose(2, 3) / math.sqrt(WIDTH // HEADS), dim=-1)
        x = self.norms[0](x + self.dropout(self.merge((weights @ v).transpose(1, 2).reshape(-1, self.tokens, WIDTH))))
        return self.norms[1](x + self.dropout(self.feedforward(x)))


class CnnAttentionNetwork(nn.Module):
    """The standardised vector in; metres from the middle of the survey out. The switches are the paper's ablation."""

    def __init__(
        self, input_size: int, spread_m: float, batch_norm: bool = True, activation: type = nn.LeakyReLU
    ) -> None:
        super().__init__()
        self.spread_m = spread_m
        # One or two ones are appended, to an even length. Without them v and -v would have the same outer product.
        self.side = min(input_size + 2 - input_size % 2, MAX_SIDE)
        self.lengthen = nn.Linear(input_size, self.side)
        if input_size < self.side:
            self.lengthen.requires_grad_(False)
            self.lengthen.weight.copy_(torch.eye(self.side, input_size))
            self.lengthen.bias.copy_(torch.arange(self.side) >= input_size)
        layers: List[nn.Module] = []
        for before, after in zip((1,) + CHANNELS, CHANNELS):
            layers += [
                nn.Conv2d(before, after, 3, padding=1),
                nn.BatchNorm2d(after) if batch_norm else nn.Identity(),
                activation(),
            ]
        layers.insert(6, nn.MaxPool2d(2))
        self.convolutions = nn.Sequential(*layers)
        self.embed = nn.Linear((self.side // 2) ** 2, WIDTH)  # each channel becomes a token
        self.attention = SelfAttention(CHANNELS[-1])
        self.head = nn.Sequential(
            nn.Flatten(), nn.Linear(CHANNELS[-1] * WIDTH, DENSE), activation(), nn.Dropout(0.3), nn.Linear(DENSE, 2)
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        vector = self.lengthen(inputs)
        maps = self.convolutions(vector.reshape(-1, 1, self.side, 1) * vector.reshape(-1, 1, 1, self.side))
        tokens = self.embed(maps.reshape(-1, CHANNELS[-1], (self.side // 2) ** 2))
        return self.head(self.attention(tokens)) * self.spread_m


def filter_settings(site: Site, parts: Sequence[Recording]) -> Dict[str, Any]:
    """The filters' settings for a survey: sample counts from its report rate, and R from its angles."""
    noise_deg2 = np.ones((len(site.anchors), 2))
    for anchor in range(len(site.anchors)):
        own = [part.reports.take(part.reports.anchor == anchor) for part in parts]
        # A tag barely moves between two readings, so their difference has twice the variance of a still tag's.
        steps_deg = radio.wrap_deg(np.concatenate([np.diff(r.measured[:, [AZIMUTH, ELEVATION]], axis=0) for r in own]))
        noise_deg2[anchor] = np.ma.masked_invalid(steps_deg.clip(-30, 30) ** 2 / 2).mean(axis=0).filled(1.0).clip(1.0)
    interval_s = report_interval_s(parts)
    median_count, average_count = (
        int(np.clip(round(span_s / interval_s), 3, MAX_COUNT)) for span_s in (MEDIAN_S, AVERAGE_S)
    )
    return {
        "distance_filter": {
            "rssi_1m_dbm": [anchor.rssi_1m_dbm for anchor in site.anchors],
            "path_loss_exponent": [anchor.path_loss_exponent for anchor in site.anchors],
            "median_count": median_count,
            "average_count": average_count,
        },
        "angle_filter": {
            "noise_deg2": noise_deg2.round(2).tolist(),
            "process_scale": min(ACCELERATION_DEG_S2**2 * interval_s**4 / (6 * float(noise_deg2.mean())), 1.0),
            "control_input": False,
        },
    }


class CnnAttentionTrainer(Trainer):
    method = CnnAttention.name

    def fit_network(self, parts: Sequence[Recording], means: Examples) -> None:
        site, first = self.site, not hasattr(self, "network")
        if first:
            self.settings = {**filter_settings(site, parts), "covariance_m2": [0.1, 0.0, 0.1]}
        varied = [vary(part, len(site.anchors), self.rng) for part in list(parts) * copies_wanted(site, parts, COPIES)]
        method = CnnAttention(site.anchors, self.settings, len(parts) + len(varied))
        found = examples(site, [*parts, *varied], method.filtered)
        filtered, truth_m = found.inputs, found.truth_m
        if first:
            self.begin(method.vectors(filtered[found.stretch < len(parts)]), truth_m)
        self.learn(
            method.standardise(method.vectors(filtered)), truth_m, "training" if first else "training on everything"
        )

    def begin(self, vectors: np.ndarray, truth_m: np.ndarray, **layers: Any) -> None:
        """Take the inputs' means and scales from these examples, and make a new network."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about values that the survey never had
            mean, scale = np.nanmean(vectors, axis=0), np.nanstd(vectors, axis=0)
        self.settings["input_mean"] = np.nan_to_num(mean).tolist()
        self.settings["input_scale"] = np.maximum(np.nan_to_num(scale, nan=1e9), 0.02).tolist()
        self.settings["silent_share"] = float(np.isnan(vectors).mean())
        self.settings["centre_m"] = truth_m.mean(axis=0).tolist()
        self.input_size = vectors.shape[1]
        self.network = CnnAttentionNetwork(self.input_size, float(truth_m.std(axis=0).max()) + 0.1, **layers)

    def learn(
        self,
        inputs: np.ndarray,
        truth_m: np.ndarray,
        title: str,
        optimiser: type = torch.optim.RMSprop,
        rate: float = LEARNING_RATE,
    ) -> None:
        vectors = torch.from_numpy(inputs)
        targets_m = torch.from_numpy((truth_m - self.settings["centre_m"]).astype(np.float32))

        def loss_of(batch: torch.Tensor) -> torch.Tensor:
            return nn.functional.mse_loss(self.network(vectors[batch]), targets_m[batch])

        trainable = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self.descend(title, optimiser(trainable, rate, foreach=True), loss_of, even_chances(truth_m), STEPS, BATCH_SIZE)

    def learn_errors(self, held_out: Scores) -> None:
        """The covariance has the shape of the validation errors, and the size at which it holds 95 % of them."""
        errors_m = held_out.place_m - held_out.truth_m
        moments_m2 = errors_m.T @ errors_m / len(errors_m) + 1e-3 * np.eye(2)
        trace_m2 = max(np.percentile(held_out.error_m, 95) / RADIUS_95, 0.05) ** 2
        self.settings["covariance_m2"] = (moments_m2[[0, 0, 1], [0, 1, 1]] * trace_m2 / np.trace(moments_m2)).tolist()
