"""What each method's training has in common."""

import abc
from typing import Any, Callable, Dict, Sequence

import numpy as np
import torch
from tqdm import tqdm

from blepos_edge.data.recording import Recording
from blepos_edge.radio.calibration import Calibration
from blepos_edge.site import Site
from blepos_edge.survey.evaluate import Scores
from blepos_edge.survey.examples import Examples, window_means
from blepos_edge.survey.lessons import fitted_site


class Trainer(abc.ABC):
    """Makes a method's network and the settings that go with it into the model file.

    effort: multiplies the number of training steps.
    """

    method: str
    network: torch.nn.Module
    input_size: int
    settings: Dict[str, Any]
    calibration: Calibration

    def __init__(self, site: Site, seed: int = 0, effort: float = 1.0) -> None:
        self.site, self.effort, self.rng = site, effort, np.random.default_rng(seed)
        torch.manual_seed(seed)
        torch.set_num_threads(1)  # the networks are too small to gain from more, and one thread repeats exactly

    def fit(self, parts: Sequence[Recording]) -> None:
        """Calibrate the anchors on stretches of survey, and train on them."""
        means = window_means(self.site, parts)
        self.calibration = Calibration(fitted_site(self.site, parts))
        self.fit_network(parts, means)

    @abc.abstractmethod
    def fit_network(self, parts: Sequence[Recording], means: Examples) -> None:
        """Make or improve `network`, and set `input_size` and `settings`. means: the stretches' `window_means`."""

    @abc.abstractmethod
    def learn_errors(self, held_out: Scores) -> None:
        """Take what the settings need from the errors on stretches that were not trained on."""

    def descend(
        self,
        title: str,
        optimiser: torch.optim.Optimizer,
        loss_of: Callable[[torch.Tensor], torch.Tensor],
        chances: np.ndarray,
        steps: int,
        batch_size: int,
    ) -> None:
        """One cycle of the learning rate, up to the optimiser's own and down again, with a progress bar on a terminal.

        loss_of: the loss of a batch, given the indices of its examples, which are drawn by their `chances`.
        """
        steps = max(round(steps * self.effort), 20)
        peak = optimiser.param_groups[0]["lr"]
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, peak, total_steps=steps, pct_start=0.15, cycle_momentum=False
        )
        batches = torch.from_numpy(self.rng.choice(len(chances), (steps, batch_size), p=chances / chances.sum()))
        self.network.train()
        for batch in tqdm(batches, title, unit="step", mininterval=0.5, disable=None):
            optimiser.zero_grad()
            loss_of(batch).backward()
            optimiser.step()
            schedule.step()
        self.network.eval()
