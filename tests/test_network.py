"""Simulated network receivers through the real daemon and mosquitto, with their faults."""

import collections
import json
import time

import numpy as np
import pytest
import tomlkit
from harness import Subscriber, wait_for
from live import FORKLIFT, exact
from support import blepos, json_lines, record, survey_of

from blepos_edge.simulation.rig import EXAMPLE_HOUSE

KEY = "ec0234a357c8ad05341010a60a397d9b"
UDP = "udp://10.0.0.1:5000"
RECEIVERS = [
    {"protocol": "espresense", "node": "hall"},
    {"protocol": "esphome", "key_file": "key"},
    {"protocol": "minew", "node": "AC:23:3F:C0:00:01"},
    {"protocol": "ingics", "node": "C20000000124", "topic": "pub"},
    {"protocol": "openmqttgateway", "node": "OMG_attic"},
    {"protocol": "silabs-mqtt", "node": "ble-pd-0C4314F0325A"},
    {"protocol": "ublox", "port": UDP, "board_id": "A"},
    {"protocol": "ublox", "port": UDP, "board_id": "B"},
]
ANGLES = {
    "silabs-mqtt": {"angles": "polar", "yaw_deg": 0, "pitch_deg": -90},
    "ublox": {"angles": "direct", "yaw_deg": 270},
}
EVERY_KIND = {
    "anchor": [
        {"id": f"a{number}", "position_m": [number % 4 * 3, number // 4 * 7, 2.8], **ANGLES.get(each["protocol"], {})}
        for number, each in enumerate(RECEIVERS)
    ],
    "receiver": [{**each, "anchor": f"a{number}"} for number, each in enumerate(RECEIVERS)],
}
NODES = [{"protocol": "espresense", "node": name, "anchor": name} for name in ("west", "south", "east", "north")]


def states_of(health):
    return [receiver["state"] for receiver in health["receivers"]]


def presence_of(run):
    return [state["present"] for state in run.subscriber.values("/forklift/state")]


def test_every_kind_works_through_record_run_and_doctor_and_outlasts_a_broker_restart(live):
    run = live(**EVERY_KIND).stream((3, 2))
    run.rig.boards[0].version = 4
    record(run, "--seconds", 4)
    survey, should = survey_of(run).reports, exact(run.site, [0], (3, 2)).reports.measured
    should[5, 0] = np.nan
    for anchor in range(len(RECEIVERS)):
        own = survey.take(survey.anchor == anchor)
        assert own.size > 2 and (own.averaged == (anchor == 0)).all()
        np.testing.assert_allclose(own.measured[-1], should[anchor], atol=0.51)
    assert json_lines(blepos("replay", run.site.path, run.folder / "survey.csv").stdout)[-1]["zone"] == "dock"

    run.start().health_when(lambda health: set(states_of(health)) == {"streaming"})
    position = run.next("/position", anchor_count=8)
    assert np.hypot(position["x_m"] - 3, position["y_m"] - 2) < 0.5
    assert "Ready to run" in blepos("doctor", run.site.path).stdout
    run.broker.kill()
    time.sleep(1)
    run.broker.start()
    health = run.health_when(lambda health: set(states_of(health)) == {"streaming"}, 20)
    assert not any(receiver["problem"] for receiver in health["receivers"]) and not health["drops"]["bad_bytes"]
    assert "espresense node hall: offline: the broker at" in run.daemon.log
    assert run.rig.ports[1].connection_count == 2 and False not in presence_of(run)


@pytest.mark.parametrize("number", [0, 1, 2, 6], ids=["espresense", "esphome", "minew", "udp"])
def test_a_receiver_that_drops_off_makes_no_tag_absent_and_needs_no_restart(live, number):
    tables = {kind: entries[number : number + 1] for kind, entries in EVERY_KIND.items()}
    run = live(positioning={"absent_after_s": 3}, **tables).stream().start()
    run.state_becomes("forklift", present=True)
    run.rig.ports[0].unplug()
    time.sleep(4)
    if number != 6:  # a board on UDP has no word but its reports
        assert run.receiver_when(0, "silent" if number == 2 else "offline")["problem"]
    assert presence_of(run)[-1] is None
    run.rig.ports[0].plug()
    run.state_becomes("forklift", present=True)
    assert False not in presence_of(run) and not run.receiver_when(0, "streaming")["problem"]
    if number != 6:  # whereas a tag that leaves a living receiver is absent
        run.places_m.clear()
        run.places_m[b"d00000000001"] = (3, 2)
        run.state_becomes("forklift", 25, present=False)


def test_a_frozen_broker_passes_no_old_report_off_as_new(live):
    run = live(receiver=NODES, positioning={"absent_after_s": 2}).stream((2, 2)).start()
    run.next("/position", anchor_count=4)
    with run.broker.frozen():
        frozen_s = time.time()
        time.sleep(3.5)
        run.places_m.clear()
        time.sleep(1)
        thawed_s = time.time()
    time.sleep(1.5)
    assert max(position["time_s"] for position in run.subscriber.values("/position")) < thawed_s - 1
    assert "does not keep up" in run.daemon.log
    states = run.subscriber.values("/forklift/state", frozen_s)
    assert not [state for state in states if state["present"] is False and state["time_s"] < thawed_s]
    run.places_m[FORKLIFT] = (2, 2)
    run.health_when(lambda health: not any(receiver["problem"] for receiver in health["receivers"]), 30)


def test_a_phones_key_reaches_no_log_file_or_topic_of_ours_and_doctor_lists_the_nodes(live):
    run = live(receiver=NODES[:1], tag=[{"id": "phone", "irk": KEY}, {"id": "*"}]).start()
    root, client = run.site.receivers[0].options["topic"], run.subscriber.connection.client
    other_key = KEY[::-1]
    client.publish("espresense/rooms/cellar/status", "offline", retain=True)
    client.publish(f"{root}/devices/irk:{KEY}/west", "{}", retain=True)

    def send():
        for key, node in ((KEY, "west"), (other_key, "west"), (other_key, "attic")):
            reading = json.dumps({"mac": "5a0000000001", "id": f"irk:{key}", "rssi": -60})
            for payload in (reading, reading[:-1], reading + " " * 2_000_000 * (key == KEY)):
                client.publish(f"{root}/devices/irk:{key}/{node}", payload)
        client.publish("gateways/one", "$HBRP,C2000000013E,C2000000013E,-127,00000000\r\n")
        client.publish("/gw/ac233fc00001/status", "[]")

    run.every(0.5, send).next("/phone/position")
    printed = blepos("doctor", run.site.path, "--seconds", 3, status=1).stdout  # the anchor should give angles
    record(run, "--seconds", 1)
    drops = run.subscriber.next_health()["drops"]
    assert drops["malformed_messages"] and drops["oversized_messages"] and drops["unlisted_messages"]
    run.daemon.process.terminate()
    run.daemon.process.wait()
    ours = [message[1:] for message in run.subscriber.messages if "/simulated/" not in message.topic]
    files = [path.read_bytes() for path in run.folder.rglob("*") if path.is_file() and path != run.site.path]
    seen = repr([ours, printed, files])
    assert KEY not in seen and other_key not in seen and "phone" in repr(files)

    pasted = tomlkit.parse("\n".join(line for line in printed.splitlines() if line.startswith("      "))).unwrap()
    assert pasted["receiver"] == [
        {"protocol": "espresense", "node": "attic", "topic": root, "anchor": "attic"},
        {"protocol": "espresense", "node": "cellar", "anchor": "cellar"},
        {"protocol": "ingics", "node": "c2000000013e", "topic": "gateways/one", "anchor": "c2000000013e"},
        {"protocol": "minew", "node": "ac233fc00001", "anchor": "ac233fc00001"},
    ]


@pytest.mark.parametrize("protocol, fault", [("ublox", "delay"), ("text", "bursts")])
def test_a_link_that_lags_is_named_and_its_positions_are_honest(live, protocol, fault):
    run = live(receiver=[{"protocol": protocol, "anchor": node["anchor"]} for node in NODES]).start()
    made_s = np.arange(0, 8, 0.05)
    script = run.rig.script(exact(run.site, made_s, np.column_stack([1.5 + made_s, 0 * made_s + 3])).reports)
    late = collections.OrderedDict()
    for due_s, number, frames in script.writes:
        late_s = due_s + 3 if fault == "delay" else (due_s // 2 + 1) * 2
        late.setdefault((due_s if due_s < 2 else late_s, number), []).extend(frames)
    start_s = time.time()
    run.rig.play(script._replace(writes=sorted((*key, frames) for key, frames in late.items()), write_of_report=[]))
    receiver = run.subscriber.next_health()["receivers"][0]
    assert "its link lags" in receiver["problem"] and receiver["lag_s"] > 1.5
    messages = run.subscriber.on("/position", start_s + 3)
    assert len(messages) >= 3
    for message in messages:
        position = json.loads(message.payload.decode())
        assert abs(position["x_m"] - (1.5 + position["time_s"] - start_s)) < 0.7
        assert abs(position["x_m"] - (1.5 + message.received_s - start_s)) < position["accuracy_m"]


def test_simulated_nodes_stay_off_the_real_nodes_topics_and_leave_nothing_retained(live):
    run = live(EXAMPLE_HOUSE).stream()
    wait_for(lambda: run.subscriber.on("/kitchen"), 10)
    assert all(message.topic.startswith("blepos/house/simulated/") for message in run.subscriber.messages)
    run.rig.__exit__()
    with Subscriber(run.site.mqtt) as later:
        time.sleep(0.3)
        assert not later.messages
