import numpy as np
import pytest
from support import blepos, one_at_a_time

from blepos_edge.inference.model import load_model
from blepos_edge.positioning.filters.samples import RssiSamples
from blepos_edge.positioning.methods.autoencoder import NOISE_SCHEMES


@pytest.mark.parametrize("mean_interval_s", [0.02, 0.1, 0.45])
def test_samples_are_spaced_by_time_at_any_report_rate(mean_interval_s):
    rng = np.random.default_rng(0)
    times_s, rssi_dbm = np.cumsum(rng.uniform(0.5, 1.5, 60) * mean_interval_s), rng.integers(-90, -40, 60)
    samples = RssiSamples(1, 1, 20, 0.1)
    for count, window in enumerate(one_at_a_time(times_s, [[value, np.nan, np.nan] for value in rssi_dbm]), 1):
        sample_of_report = np.floor((times_s[:count] - times_s[0] + 0.05001) / 0.1)
        last_report = sample_of_report.searchsorted(sample_of_report[-1] + np.arange(-19, 1), "right") - 1
        np.testing.assert_array_equal(samples.update(window)[0, 0], rssi_dbm[last_report.clip(0)])


@pytest.mark.parametrize("scheme", NOISE_SCHEMES)
def test_pretraining_learns_to_denoise_and_weak_signals_get_more_noise(site, scheme):
    torch = pytest.importorskip("torch")
    from blepos_edge.training.autoencoder import AutoencoderTrainer, Options, corrupt

    options = Options(history=10, noise_scheme=scheme)
    trainer = AutoencoderTrainer(site, effort=0.25, options=options)
    trainer.pretrain()
    clean = torch.tensor([0.2, 0.8]).reshape(1, 1, 2, 1).expand(2000, 1, 2, 10)
    noisy = corrupt(clean, options, torch.randn(clean.shape))
    weak, strong = (noisy - corrupt(clean, options)).std(dim=(0, 1, 3)).tolist()
    assert weak == pytest.approx(strong, rel=0.05) if scheme == "gaussian" else weak > 1.8 * strong
    with torch.no_grad():
        assert (trainer.autoencoder(noisy) - clean).std() < 0.6 * ((noisy / corrupt(clean, options) - 1) * clean).std()


def test_its_options_are_stored_in_the_model_and_refused_for_other_methods(site, walk_path, train):
    options = ["--history", 50, "--noise-scheme", "deviation", "--noise-factor", 0.3, "--cell-m", 1.5, "--effort", 0.01]
    model = load_model(train("options", site.path, walk_path, "--method", "autoencoder", *options))
    assert [model.card.settings[key] for key in ("history", "noise_scheme", "noise_factor", "cell_m")] == [
        50,
        "deviation",
        0.3,
        1.5,
    ]
    assert model.cpu.input_size == 4 * 50
    pytest.importorskip("torch")
    assert (
        "Add --method autoencoder"
        in blepos("train", site.path, walk_path, "--out", walk_path.with_name("x"), "--history", 10, status=2).stderr
    )
