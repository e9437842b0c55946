"""The autoencoder paper's noise schemes, its denoising autoencoder and its cell classifier, and their training."""

from typing import NamedTuple, Optional, Sequence

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import nn

from blepos_edge.base.errors import UserError
from blepos_edge.data.recording import Recording
from blepos_edge.data.reports import RSSI
from blepos_edge.positioning.methods.autoencoder import Autoencoder
from blepos_edge.positioning.tracking.tracker import RADIUS_95
from blepos_edge.site import Site
from blepos_edge.survey.evaluate import Scores
from blepos_edge.survey.examples import Examples, examples
from blepos_edge.survey.spots import even_chances, spot_means, spot_numbers
from blepos_edge.survey.stretches import report_interval_s
from blepos_edge.training.episodes import SIDE_BY_SIDE, Episodes
from blepos_edge.training.radio_map import fit_radio_map
from blepos_edge.training.trainer import Trainer

# What is not said to be the paper's is tuned with benchmarks/papers/autoencoder.py.
CHANNELS, LATENT, DENSE = 8, 8, 256  # the paper gives no widths
SYNTHETIC_WINDOWS = 100_000
NOISE_SD = 0.25  # on the 0 to 1 scale; the paper gives neither this nor the mean, which is taken as 0
PRETRAINING_STEPS, STEPS, BATCH_SIZE, LEARNING_RATE = 1600, 5000, 128, 0.003
# On the survey's windows alone, a classifier learns each spot's exact fingerprint and fails between the spots. So it
# also gets walks through the radio map, wherever they pass this near a cell.
EPISODES, MAX_GAP_M = 30_000, 1.0

SAMPLE_S = (0.05, 0.1)  # the paper's two; a survey whose reports come faster or slower gets the nearer
LEAST_CELL_M, USUAL_CELLS, MAX_CELLS = 0.2, 300, 5000


class Options(NamedTuple):
    history: int = 20
    noise_scheme: str = "occurrence"
    noise_factor: float = 0.5
    cell_m: Optional[float] = None  # None: from the survey's spacing


def corrupt(clean: torch.Tensor, options: Options, noise: Optional[torch.Tensor] = None) -> torch.Tensor:
    """The paper's (1 - a) S + a P, given standard normal `noise`. Weak signals get more of it, except in `gaussian`.

    Without noise, this is what the scheme does to a signal's scale, which measured RSSI must go through too.
    """
    scheme = options.noise_scheme
    share = options.noise_factor * (1 - clean) + 1e-8 if scheme == "proportional" else options.noise_factor
    if noise is None:
        return (1 - share) * clean
    if scheme == "occurrence":
        noise = noise * (torch.rand_like(clean) >= clean)
    if scheme == "deviation":
        noise = noise * 2 * (1 - clean)  # as much as `gaussian` has, on average
    return (1 - share) * clean + share * NOISE_SD * noise


class DenoisingAutoencoder(nn.Module):
    """Twelve layers over (batch, 1, anchors, samples). They run along time alone, so all anchors share them."""

    def __init__(self, history: int) -> None:
        super().__init__()
        half, quarter = (history + 1) // 2, (history + 3) // 4
        self.encoder = nn.Sequential(
            nn.Conv2d(1, CHANNELS, (1, 3), (1, 2), (0, 1)),
            nn.ReLU(),
            nn.Conv2d(CHANNELS, CHANNELS, (1, 3), (1, 2), (0, 1)),
            nn.ReLU(),
            nn.Conv2d(CHANNELS, LATENT, (1, quarter)),
            nn.ReLU(),
        )
        self.decoder = nn.Sequential(
            nn.ConvTranspose2d(LATENT, CHANNELS, (1, quarter)),
            nn.ReLU(),
            nn.ConvTranspose2d(CHANNELS, CHANNELS, (1, 3), (1, 2), (0, 1), (0, 1 - half % 2)),
            nn.ReLU(),
            nn.ConvTranspose2d(CHANNELS, 1, (1, 3), (1, 2), (0, 1), (0, 1 - history % 2)),
            nn.Sigmoid(),
        )
        for layer in self.modules():
            if isinstance(layer, (nn.Conv2d, nn.ConvTranspose2d)):  # so that no channel of so few starts out dead
                nn.init.constant_(layer.bias, 0.1)  # type: ignore[arg-type]

    def forward(self, noisy: torch.Tensor) -> torch.Tensor:
        return self.decoder(self.encoder(noisy))


class CellClassifier(nn.Module):
    """Scaled samples in, each cell's probability out: an encoder, and two dense layers."""

    def __init__(self, encoder: nn.Module, anchor_count: int, cell_count: int, options: Options) -> None:
        super().__init__()
        self.encoder, self.options, self.shape = encoder, options, (-1, 1, anchor_count, options.history)
        width = encoder(torch.zeros(1, *self.shape[1:])).numel()
        # The scaled samples differ by hundredths from cell to cell, which a dense layer would take very long to find.
        self.head = nn.Sequential(
            nn.Flatten(), nn.BatchNorm1d(width), nn.Linear(width, DENSE), nn.ReLU(), nn.Linear(DENSE, cell_count)
        )

    def logits(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(corrupt(inputs, self.options).reshape(self.shape)))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.softmax(self.logits(inputs), dim=1)


def survey_spacing_m(truth_m: np.ndarray) -> float:
    """The usual distance between neighbouring spots; or for a walk, the cell that makes a manageable number of them."""
    spots_m = spot_means(truth_m, LEAST_CELL_M / 2)
    cell_m = max(float(np.median(cKDTree(spots_m).query(spots_m, 2)[0][:, 1])) if len(spots_m) > 1 else 0, LEAST_CELL_M)
    while spot_numbers(spots_m, cell_m).max() >= USUAL_CELLS:
        cell_m *= 1.1
    return round(cell_m, 2)


class AutoencoderTrainer(Trainer):
    method = Autoencoder.name

    def __init__(self, site: Site, seed: int = 0, effort: float = 1.0, options: Options = Options()) -> None:  # noqa: B008
        super().__init__(site, seed, effort)
        self.options, self.input_size = options, len(site.anchors) * options.history
        self.autoencoder = DenoisingAutoencoder(options.history)
        self.settings = {}

    def fit_network(self, parts: Sequence[Recording], means: Examples) -> None:
        first, site = not self.settings, self.site
        self.lay_out(parts)
        if first:
            self.pretrain()
        episodes = Episodes(site, means, fit_radio_map(site, self.calibration, means), self.rng)
        inputs, truth_m, _ = episodes.examples(
            Autoencoder(site.anchors, self.settings, SIDE_BY_SIDE), EPISODES * self.effort
        )
        near = cKDTree(self.settings["cells_m"]).query(truth_m)[0] < max(self.settings["cell_m"], MAX_GAP_M)
        measured = examples(site, parts, Autoencoder(site.anchors, self.settings, len(parts)).inputs)
        inputs, truth_m = np.vstack([inputs[near], measured.inputs]), np.vstack([truth_m[near], measured.truth_m])
        self.learn(inputs, truth_m, self.autoencoder.encoder, "training" if first else "training on everything")

    def lay_out(self, parts: Sequence[Recording]) -> None:
        """Choose the settings that depend on the survey: the cells, the samples' pace and the range of RSSI."""
        rssi_dbm = np.concatenate([part.reports.measured[:, RSSI] for part in parts])
        if np.isnan(rssi_dbm).all():
            raise UserError("the survey has no RSSI, which is all that `autoencoder` uses. Choose another --method.")
        truth_m = np.concatenate([part.truth_m for part in parts])
        truth_m = truth_m[~np.isnan(truth_m[:, 0])]
        cell_m = self.options.cell_m or survey_spacing_m(truth_m)
        cells_m = spot_means(truth_m, cell_m)
        if len(cells_m) > MAX_CELLS:
            raise UserError(
                f"cells of {cell_m} m make {len(cells_m)} classes, and the limit is {MAX_CELLS}. Raise --cell-m."
            )
        self.settings = {
            "least_variance_m2": cell_m**2 / 12,
            **self.settings,
            **self.options._asdict(),
            "cell_m": cell_m,
            "cells_m": cells_m.round(3).tolist(),  # where the survey was in each, which is not always its middle
            "sample_s": round(float(np.clip(report_interval_s(parts), *SAMPLE_S)), 3),
            "rssi_range_dbm": (np.nanpercentile(rssi_dbm, [0.1, 99.9]).astype(float) + [-3, 3]).tolist(),
        }

    def pretrain(self) -> None:
        """Teach the autoencoder to restore synthetic windows, in which each anchor's row is one constant."""
        levels = torch.rand(SYNTHETIC_WINDOWS, 1, len(self.site.anchors), 1)

        def loss_of(batch: torch.Tensor) -> torch.Tensor:
            clean = levels[batch].expand(-1, -1, -1, self.options.history)
            return nn.functional.mse_loss(
                self.autoencoder(corrupt(clean, self.options, torch.randn(clean.shape))), clean
            )

        self.network = self.autoencoder
        optimiser = torch.optim.Adam(self.network.parameters(), 3 * LEARNING_RATE, fused=True)
        self.descend("pretraining", optimiser, loss_of, np.ones(SYNTHETIC_WINDOWS), PRETRAINING_STEPS, BATCH_SIZE // 2)

    def learn(self, inputs: np.ndarray, truth_m: np.ndarray, encoder: nn.Module, title: str = "training") -> None:
        """Train a new classifier on an encoder, which goes on learning with it."""
        cells_m = self.settings["cells_m"]
        samples, cells = torch.from_numpy(inputs), torch.from_numpy(cKDTree(cells_m).query(truth_m)[1])
        self.network = classifier = CellClassifier(encoder, len(self.site.anchors), len(cells_m), self.options)

        def loss_of(batch: torch.Tensor) -> torch.Tensor:
            return nn.functional.cross_entropy(classifier.logits(samples[batch]), cells[batch])

        optimiser = torch.optim.Adam(classifier.parameters(), LEARNING_RATE, fused=True)
        self.descend(title, optimiser, loss_of, even_chances(truth_m), STEPS, BATCH_SIZE)

    def learn_errors(self, held_out: Scores) -> None:
        """Between the cells a classifier is surer than it should be. Add the variance that the radius fell short by."""
        short_m2 = np.percentile(held_out.error_m**2 - held_out.accuracy_m**2, 95) / (2 * RADIUS_95**2)
        self.settings["least_variance_m2"] += max(float(short_m2), 0.0)
