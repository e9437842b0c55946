import contextlib
import fcntl
import os
import shutil
from pathlib import Path

import pytest
from harness import SITES
from live import Live
from support import blepos, simulated

from blepos_edge.config.load import load_site
from blepos_edge.data.recording_format import save_recording
from blepos_edge.simulation.rig import EXAMPLE_SITE


@pytest.fixture(autouse=True)
def private_cache_and_state(tmp_path, monkeypatch):
    monkeypatch.setenv("BLEPOS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def site():
    return load_site(EXAMPLE_SITE)


@pytest.fixture(scope="session")
def walk_path(site, tmp_path_factory):
    """Thirty simulated seconds of one tag in the example site."""
    path = tmp_path_factory.mktemp("walk") / "walk.csv"
    save_recording(path, [simulated(site, 30, seed=7)], site.names)
    return path


@pytest.fixture(scope="session")
def sites():
    if not SITES.is_dir():
        pytest.skip(f"the public recordings are not in {SITES}; set BLEPOS_SITES")
    return SITES


@pytest.fixture
def captures():
    if not (SITES.parent / "captures").is_dir():
        pytest.skip("the captures are not beside the public recordings")
    return SITES.parent / "captures"


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """Runs `blepos train` once for each name, whichever worker asks first.

    With BLEPOS_TEST_MODELS the models are kept there, for a later run on a Python that has no PyTorch.
    """
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = Path(os.environ.get("BLEPOS_TEST_MODELS", shared))

    def trained(name, *arguments):
        path = folder / f"{name}.onnx"
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                pytest.importorskip("torch")
                path.with_suffix(".txt").write_text(blepos("train", *arguments, "--out", path).stdout)
        return path

    return trained


@pytest.fixture(scope="session")
def model_of(site, train, tmp_path_factory):
    """A briefly trained model of a method, for the example site."""
    survey = tmp_path_factory.mktemp("survey") / "survey.csv"
    save_recording(survey, [simulated(site, 400, tags=2, seed=1)], site.names)
    return lambda method: train(method, site.path, survey, "--method", method, "--effort", 0.15)


@pytest.fixture(scope="session")
def model_path(model_of):
    return model_of("cnn-attention")


@pytest.fixture
def live(tmp_path):
    """Makes a Live set-up, and ends all of it after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **tables: Live(stack, tmp_path, *args, **tables)


@pytest.fixture
def open_page():
    """Opens the `url` of a server in headless Chromium. An error, a dialog or a request elsewhere fails the test."""
    sync_api = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    complaints = []
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])

        def open_it(server, **device):
            page = browser.new_context(**device).new_page()
            page.on("pageerror", complaints.append)
            page.on("dialog", complaints.append)
            page.on("request", lambda request: request.url.startswith("http://127.0.0.1") or complaints.append(request))
            page.goto(server.url)
            return page

        yield open_it
        browser.close()
    assert not complaints
