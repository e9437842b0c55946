"""Discovery, as a subscriber sees it. scripts/check-home-assistant puts it before Home Assistant itself."""

import time

from harness import wait_for
from live import FORKLIFT

CONFIG = "homeassistant/device/blepos_demo__forklift/config"


def test_nothing_is_announced_unless_asked_for(live):
    run = live().stream().start()
    run.health_when(lambda health: health["positions"])
    assert not run.subscriber.on("/config") and not run.subscriber.on("/summary")


def test_each_tag_is_a_device_whose_coordinates_are_off_and_slow(live):
    run = live(home_assistant={"every_s": 3}).stream((1, 1)).start()
    (config,) = wait_for(lambda: run.subscriber.values(CONFIG), 5)
    assert run.subscriber.on("/config")[0].topic == "homeassistant/device/blepos_demo/config"
    assert (
        config["device"]["via_device"] == "blepos_demo" and config["state_topic"] == "blepos/demo/tags/forklift/summary"
    )
    assert {key: entity.get("enabled_by_default", True) for key, entity in config["components"].items()} == {
        "tracker": True,
        "zone": True,
        "last_zone": True,
        "last_seen": True,
        "x": False,
        "y": False,
    }
    assert [entry["topic"] for entry in config["availability"]][:2] == ["blepos/demo/status", "blepos/demo/alive"]
    run.state_becomes("forklift", zone="dock")
    since_s = time.time() + 0.3
    for step in range(40):
        run.places_m[FORKLIFT] = (1 + step / 16, 1)
        time.sleep(0.1)
    assert len(run.subscriber.on("/forklift/summary", since_s)) == 1
    run.places_m[FORKLIFT] = (10, 5)
    assert run.next("/forklift/summary", zone="shelves")["x_m"] > 7
    run.rig.ports[0].unplug()
    assert run.next("/demo/summary", receivers_working=3)["problems"] == ["receiver west offline"]


def test_a_birth_message_is_answered_and_a_burst_of_them_once(live):
    run = live(home_assistant={}).start()
    wait_for(lambda: run.subscriber.on(CONFIG), 5)
    for count in (1, 100):
        since_s = time.time()
        for _ in range(count):
            run.subscriber.connection.client.publish("homeassistant/status", "online")
        time.sleep(4.5)
        (config,), (summary,) = (run.subscriber.on(topic, since_s) for topic in (CONFIG, "/forklift/summary"))
        assert config.received_s <= summary.received_s
