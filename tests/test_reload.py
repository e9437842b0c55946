"""A changed site file, taken up by a running daemon, and by a pipeline in the middle of a recording."""

import signal
import time

import fake_gpu
import numpy as np
import pytest
from harness import wait_for
from live import FORKLIFT
from support import blepos, patched, simulated
from test_network import EVERY_KIND, states_of

from blepos_edge.config.load import load_site
from blepos_edge.inference.model import load_model
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.simulation.rig import EXAMPLE_HOUSE

TROLLEY, PALLET = b"c00000000002", b"d00000000001"
CORNER = {"name": "corner", "outline_m": [[1, 1], [3.5, 1], [3.5, 3.5], [1, 3.5]]}


def reload(run, status=0):
    return blepos("reload", run.site.path, status=status)


def events_since(run, since_s):
    time.sleep(1)
    return sorted((each["tag"], each["event"], each["zone"]) for each in run.subscriber.values("/events", since_s))


def both_present(live, **tables):
    run = live(**tables).stream((2.2, 2.2))
    run.places_m.update({TROLLEY: (10, 5), PALLET: (9, 2)})
    run.start().state_becomes("forklift", zone="dock")
    run.state_becomes("trolley", zone="shelves")
    time.sleep(0.3)
    return run, time.time()


@pytest.mark.parametrize("kind", ["room", "house", "fusion", "cnn-attention", "autoencoder"])
def test_a_pipeline_that_takes_over_goes_on_as_its_predecessor_would(kind, site, model_of):
    site = load_site(EXAMPLE_HOUSE) if kind == "house" else site
    model = None if kind in ("room", "house") else model_of(kind)
    reports = simulated(site, 12, tags=3).reports
    steady, changing = (Pipeline(site, model and load_model(model)) for _ in range(2))
    for number in range(1, 120):
        if number in (40, 80):
            reordered = site._replace(zones=changing.site.zones[::-1]) if kind == "room" else site
            successor = Pipeline(reordered, model and load_model(model))
            successor.prepare_to_succeed(changing)
            successor.take_over(changing)
            changing = successor
        window = reports.take(np.ceil(reports.time_s * 10) == number)
        should, does = (pipeline.step(number / 10, window) for pipeline in (steady, changing))
        assert (does.positions.tag, does.positions.zone) == (should.positions.tag, should.positions.zone)
        assert (does.events, does.states.keys()) == (should.events, should.states.keys())
        np.testing.assert_allclose(does.positions.place_m, should.positions.place_m, atol=1e-6)
        np.testing.assert_allclose(does.positions.accuracy_m, should.positions.accuracy_m, atol=1e-6)


def test_new_tags_and_zones_are_taken_up_and_the_others_notice_nothing(live):
    run, since_s = both_present(live, home_assistant={})
    drops = run.subscriber.next_health()["drops"]
    with run.editing() as tables:
        tables["tag"].insert(0, {"id": "D0:00:00:00:00:01", "name": "pallet"})
        tables["zone"].insert(0, CORNER)
    assert "Reloaded" in reload(run).stdout
    assert events_since(run, since_s) == [("forklift", "enter", "corner"), ("pallet", "enter", "shelves")]
    assert not run.subscriber.on("/trolley/state", since_s) and not run.subscriber.on("/status", since_s)
    assert run.subscriber.values("__pallet/config") and run.subscriber.next_health()["reloads"] == 1
    assert {**run.subscriber.next_health()["drops"], "unlisted_reports": 0} == {**drops, "unlisted_reports": 0}

    since_s = time.time()
    with run.editing() as tables:
        del tables["tag"][0], tables["zone"][0]
        tables["tag"][1]["name"] = "cart"
    run.daemon.signal(signal.SIGHUP)
    run.state_becomes("cart", zone="shelves")
    left = [("forklift", "leave", "corner"), ("pallet", "leave", "shelves"), ("trolley", "leave", "shelves")]
    assert events_since(run, since_s) == [("cart", "enter", "shelves"), *left]
    for ending in ("/pallet/state", "/trolley/state", "__pallet/config", "__trolley/config"):
        assert run.subscriber.on(ending)[-1].payload == b""


def test_anchors_and_receivers_come_and_go(live):
    run = live().stream((2, 2))
    whole = run.site.path.read_text()
    with run.editing() as tables:
        del tables["anchor"][0], tables["receiver"][0]
    fewer = run.site.path.read_text()
    run.start().state_becomes("forklift", zone="dock")
    time.sleep(0.3)
    since_s = time.time()
    for text, count in ((whole, 4), (fewer, 3), (whole, 4)):
        run.site.path.write_text(text)
        reload(run)
        run.health_when(lambda health, count=count: states_of(health) == ["streaming"] * count)
        run.next("/position", anchor_count=count)
    places_m = [(each["x_m"], each["y_m"]) for each in run.subscriber.values("/position", since_s)]
    assert np.abs(np.subtract(places_m, 2)).max() < 0.3 and not events_since(run, since_s)


def test_network_receivers_keep_their_links(live):
    run = live(**EVERY_KIND).stream((3, 2)).start()
    run.health_when(lambda health: set(states_of(health)) == {"streaming"})
    with run.editing() as tables:
        tables["anchor"].reverse()
        tables["tag"].append({"id": "D0:00:00:00:00:01", "name": "pallet"})
    reload(run)
    run.places_m[PALLET] = (9, 5)
    position = run.next("/pallet/position", anchor_count=8)
    assert np.hypot(position["x_m"] - 9, position["y_m"] - 5) < 1
    assert run.rig.ports[1].connection_count == 1 and "offline" not in run.daemon.log


def test_a_broken_file_changes_nothing_and_all_say_why(live):
    run, since_s = both_present(live)
    good = run.site.path.read_text()
    for text, why in (
        (good + "\n[[zone", "site.toml"),
        (good.replace("yaw_deg", "yaw_dgr", 1), 'Did you mean "yaw_deg"?'),
        (good.replace('"demo"', '"other"'), "site.name needs a restart"),
        (good + '\n[positioning]\nmodel = "missing.onnx"', "missing.onnx"),
    ):
        run.site.path.write_text(text)
        assert why in reload(run, status=2).stderr
        assert why in run.subscriber.next_health()["reload_problem"] and why in run.daemon.log
    assert run.next("/forklift/position")["zone"] == "dock"
    run.site.path.write_text(good)
    reload(run)
    assert run.subscriber.next_health()["reload_problem"] is None
    assert not events_since(run, since_s) and not run.subscriber.on("/state", since_s)
    run.daemon.kill()
    assert "no daemon runs" in reload(run, status=2).stderr


def test_a_model_comes_and_goes_on_a_gpu(live, model_path, tmp_path):
    fake_gpu.write_packages(tmp_path / "packages", 8)
    stand_in = patched("import fake_gpu", "sys.modules.update(fake_gpu.modules(fake_gpu.Gpu(), 8))")
    run = live().stream().start(program=stand_in, env={"PYTHONPATH": str(tmp_path / "packages")})
    for positioning in ({"model": str(model_path)}, {"model": str(model_path), "window_ms": 50}, {}):
        with run.editing() as tables:
            tables["positioning"] = positioning
        reload(run)
        assert run.next("/position")["method"] == ("cnn-attention" if positioning else "geometry")
        assert (run.subscriber.next_health()["backend"] == "tensorrt") == bool(positioning)
    run.daemon.signal(signal.SIGTERM)
    assert wait_for(lambda: run.daemon.process.poll() is not None, 10) and run.daemon.process.returncode == 0
    assert "Traceback" not in run.daemon.log and FORKLIFT.decode() not in run.daemon.log
