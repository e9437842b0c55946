"""Faults of the broker, and its logins and certificates, against the real daemon."""

import signal
import subprocess
import time

import pytest
import soak
from harness import Mosquitto, wait_for
from support import blepos

from blepos_edge.broker.bursts import BurstConnection
from blepos_edge.broker.connection import new_client

PASSWORD = "marked-Pa55word"


def logged(run, text, limit_s=60):
    return wait_for(lambda: text in run.daemon.log, limit_s, text)


def test_a_broker_that_is_absent_at_the_start(live):
    run = live().stream()
    run.broker.kill()
    logged(run.start(wait=False), "cannot connect")
    time.sleep(3.5)
    run.broker.start()
    run.daemon.wait_until_online(run.subscribe(), 10)
    assert run.daemon.log.count("cannot connect") == 1 and "port0: working" in run.daemon.log


def test_a_broker_that_restarts_empty(live):
    assert not soak.failures(soak.broker_restart(live, 2))


def test_a_broker_that_hangs(live):
    figures = soak.frozen_broker(live, 7, 20, keepalive_s=2)
    assert not soak.failures(figures) and figures["noticed"] and figures["status"] == "online"
    assert figures["share_of_reports_read"] > 0.9 and figures["dropped"] > 800 and figures["late_after_thaw"] < 300


@pytest.fixture
def secured(tmp_path):
    """A mosquitto that wants TLS, a client certificate and a password, and the [mqtt] keys that satisfy it."""

    def openssl(name, subject, *more):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={subject}", *more]
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2".split()
        subprocess.run(command + files, cwd=str(tmp_path), check=True, stderr=subprocess.DEVNULL)

    for name in ("ca", "other-ca"):
        openssl(name, name, "-addext", "keyUsage=keyCertSign")
    for name in ("broker", "client"):
        extensions = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
        openssl(name, "localhost", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    (tmp_path / "password").write_text(PASSWORD + "\n")
    (tmp_path / "wrong").write_text(PASSWORD + "-not")
    (tmp_path / "users").write_text(f"blepos:{PASSWORD}\n")
    subprocess.run(["mosquitto_passwd", "-U", str(tmp_path / "users")], check=True, stderr=subprocess.DEVNULL)
    files = {"cafile": "ca.pem", "certfile": "broker.pem", "keyfile": "broker.key", "password_file": "users"}
    settings = [
        "allow_anonymous false",
        "require_certificate true",
        *(f"{key} {tmp_path / name}" for key, name in files.items()),
    ]
    with Mosquitto(tmp_path, settings) as broker:
        keys = dict(password_file="password", ca_file="ca.pem", cert_file="client.pem", key_file="client.key")
        yield broker, {"host": "localhost", "username": "blepos", **keys}


def test_a_burst_far_beyond_the_sockets_buffer_arrives_whole_and_in_its_place_over_tls(live, secured):
    run = live(broker=secured[0], mqtt=secured[1])
    connection = BurstConnection(run.site.mqtt)
    connection.start()
    assert connection.wait_until_up(10)
    burst = [(f"burst/{number}/\u00e9", "\u20ac" * size) for number, size in enumerate([*range(200), 6000, 700_000])]
    sent = [("burst/before", "a"), *burst, ("burst/after", "b")] * 2
    for _ in range(2):
        connection.client.publish("burst/before", "a")
        connection.publish_all(*zip(*burst))
        connection.client.publish("burst/after", "b")
    wait_for(lambda: len(run.subscriber.on("/after")) == 2, 20)
    connection.close()
    assert [(message.topic, message.payload.decode()) for message in run.subscriber.messages] == sent


def test_a_login_over_tls_works_and_its_password_shows_nowhere(live, secured):
    receivers = [{"protocol": "espresense", "node": "a", "anchor": "west"}, {"protocol": "ublox", "anchor": "east"}]
    run = live(broker=secured[0], mqtt={**secured[1], "keepalive_s": 1}, receiver=receivers).stream().start()
    run.next("/position", anchor_count=2)
    time.sleep(2.5)
    assert "offline" not in run.daemon.log
    run.subscriber.next_health()
    with open(f"/proc/{run.daemon.process.pid}/cmdline") as arguments:
        assert (
            PASSWORD
            not in run.daemon.log + repr(run.subscriber.messages) + arguments.read() + run.site.path.read_text()
        )


@pytest.mark.parametrize(
    "old, new, reason",
    [
        ('"password"', '"wrong"', "it refused the login"),
        ('"ca.pem"', '"other-ca.pem"', "TLS failed"),
        ('ca_file = "ca.pem"', "tls = true", "TLS failed"),
        ('"localhost"', '"127.0.0.1"', "TLS failed"),
    ],
)
def test_a_refused_login_or_certificate_is_explained_and_retried_slowly(live, secured, old, new, reason):
    run = live(broker=secured[0], mqtt=secured[1])
    run.site.path.write_text(run.site.path.read_text().replace(old, new))
    logged(run.start(wait=False), reason)
    attempts = run.broker.log.count("New connection")
    time.sleep(3.5)
    assert run.broker.log.count("New connection") == attempts and run.daemon.process.poll() is None
    assert not run.subscriber.messages and PASSWORD not in run.daemon.log and run.daemon.log.count(reason) == 1


@pytest.mark.parametrize(
    "lines",
    [
        f'host = "mqtt://blepos:{PASSWORD}@localhost:1883"',
        f'host = "blepos:{PASSWORD}@localhost"',
        f'password = "{PASSWORD}"',
        f"password = {PASSWORD}",
        f'username = "blepos"\npassword_file = "{PASSWORD}"',
        f'[[receiver]]\nport = "socket://blepos:{PASSWORD}@bridge:4000"\nprotocol = "text"\nanchor = "west"',
        f'[[tag]]\nid = "phone"\nirk = "{PASSWORD}"',
    ],
)
def test_a_secret_in_the_wrong_place_is_not_repeated(site, tmp_path, lines):
    receiver = f'[[receiver]]\nport = "{tmp_path}/port"\nprotocol = "text"\nanchor = "west"\n'
    (tmp_path / "site.toml").write_text(f"{site.path.read_text()}{receiver}[mqtt]\nport = 1\n{lines}")
    assert PASSWORD not in blepos("run", tmp_path / "site.toml", status=2).stderr


def test_a_second_copy_exits_and_a_twin_elsewhere_is_named(live):
    run = live().start()
    subprocess.run(["sed", "-i", "$a # edited", str(run.site.path)], check=True)  # which makes a new file
    (run.folder / "link.toml").symlink_to(run.site.path)
    for name in ("site.toml", "link.toml"):
        assert "another `blepos run` has it" in blepos("run", name, status=2, cwd=str(run.folder)).stderr
    for count in range(1, 4):
        wait_for(lambda: run.daemon.log.count(": connected") == count, 10)  # noqa: B023
        twin = new_client("blepos-demo")
        twin.connect("127.0.0.1", run.broker.port)
        twin.loop(1)
        twin.disconnect()
    logged(run, 'another client has the id "blepos-demo"', 5)
    time.sleep(3)
    assert run.subscriber.status() == "offline"
    run.daemon.wait_until_online(run.subscriber, 15)


def test_a_tag_that_was_removed_is_cleared_from_the_broker(live):
    run = live(home_assistant={}).start()
    wait_for(lambda: run.subscriber.on("/trolley/summary"), 5)
    foreign = "homeassistant/device/blepos_demo__x/config"
    run.subscriber.connection.client.publish(foreign, '{"availability_topic": "blepos/demo__x/status"}', 1, True)
    run.daemon.kill()
    run.site.path.write_text(run.site.path.read_text().replace("trolley", "pallet"))
    wait_for(lambda: run.subscriber.status() == "offline", 5)
    run.start()
    wait_for(lambda: sum("trolley" in m.topic and not m.payload for m in list(run.subscriber.messages)) == 3, 5)
    latecomer = run.subscribe()
    latecomer.next_health()
    retained = {message.topic for message in latecomer.messages}
    assert foreign in retained and [
        sum(name in topic for topic in retained) for name in ("trolley", "pallet", "badge")
    ] == [0, 3, 3]


@pytest.mark.parametrize(
    "rules, refused",
    [
        ("topic read #", "blepos/demo/status"),
        ("topic read #\ntopic write blepos/demo/+", "blepos/demo/tags/forklift/position"),
    ],
    ids=["everything", "the tags' topics"],
)
def test_an_access_list_that_drops_messages_is_named_until_it_is_mended(live, tmp_path, rules, refused):
    (tmp_path / "acl").write_text(rules + "\n")
    with Mosquitto(tmp_path, ["allow_anonymous true", f"acl_file {tmp_path / 'acl'}"]) as broker:
        run = live(broker=broker).stream()
        printed = blepos("doctor", run.site.path, "--seconds", 3, status=1).stdout
        assert "access list" in printed and "blepos/demo/tags/#" in printed and "Ready to run" not in printed
        logged(run.start(wait=False), refused)
        assert "access list" in run.daemon.log and not run.subscriber.on("/position")
        (tmp_path / "acl").write_text("topic readwrite blepos/demo/#\n")
        broker.signal(signal.SIGHUP)
        run.state_becomes("forklift", present=True)
        run.health_when(lambda health: health["broker_problem"] is None)
        assert run.subscriber.status() == "online"


def test_after_a_power_cut_a_new_subscriber_can_tell_that_online_is_old(live, tmp_path):
    settings = ["allow_anonymous true", "persistence true", f"persistence_location {tmp_path}/"]
    with Mosquitto(tmp_path, settings) as broker:
        run = live(broker=broker).stream().start()
        run.state_becomes("forklift", present=True)
        latecomer = run.subscribe()
        wait_for(lambda: len(latecomer.values("/alive")) > 1, 10)
        assert latecomer.values("/alive")[:2] == [{"alive": False}, {"alive": True}]
        run.cut_the_power()
        latecomer = run.subscribe()
        time.sleep(3)
        assert latecomer.status() == "online" and latecomer.values("/forklift/state")[0]["present"]
        assert latecomer.values("/alive") == [{"alive": False}]
        run.daemon.start()
        wait_for(lambda: latecomer.values("/alive")[-1]["alive"], 60)
