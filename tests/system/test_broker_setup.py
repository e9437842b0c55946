"""The installer's part that sets mosquitto up, judged by whom the real broker lets in."""

import pytest
from harness import wait_for
from machine import booted

CONF = "/etc/mosquitto/conf.d/blepos.conf"
OWN_CONF = "/etc/mosquitto/conf.d/a-my-own.conf"  # read before ours, so ours would win
BLEPOS = '-u blepos -P "$(cat /etc/blepos/mqtt-password)"'
ADD_ADA = "touch {0}; mosquitto_passwd -b {0} ada secret; chown mosquitto {0}"


@pytest.fixture(params=["1.4.15", "2.0.11"])
def machine(request, tmp_path):
    with booted(tmp_path) as machine:
        machine.use_mosquitto(request.param)
        machine.run("useradd --system --user-group blepos; mkdir /etc/blepos")
        yield machine


def set_up(machine, lan=False, status=0):
    steps = "check_broker_can_be_opened; confine_broker; make_broker_password; open_broker" if lan else "confine_broker"
    parts = "source /source/scripts/installer/common.sh; source /source/scripts/installer/broker.sh"
    return machine.run(f"set -uo pipefail; WORK=$(mktemp -d); {parts}; {steps}", status)


def lets_in(machine, login="", port=1883):
    machine.run("systemctl reset-failed; systemctl restart mosquitto")
    wait_for(lambda: f":{port} " in machine.run("ss -ltn"), 10, "mosquitto to listen")
    return machine.succeeds(f"mosquitto_pub {login} -p {port} -t a -m b")


def is_open_to_the_network(machine):
    return "0.0.0.0:1883" in machine.run("ss -ltn")


def test_a_new_broker_serves_this_machine_alone_until_it_is_opened_behind_a_password(machine):
    set_up(machine)
    assert lets_in(machine) and not is_open_to_the_network(machine)
    machine.write(CONF, "max_queued_messages 5000\n", "a")
    set_up(machine, lan=True)
    assert lets_in(machine, BLEPOS) and not lets_in(machine) and is_open_to_the_network(machine)
    assert "max_queued_messages 5000" in machine.read(CONF)


def test_a_second_lan_keeps_the_users_access_lists_and_listeners_added_since(machine):
    set_up(machine, lan=True)
    machine.run(ADD_ADA.format("/etc/mosquitto/blepos.passwd"))
    machine.write("/etc/mosquitto/acl", "user ada\ntopic read #\n")
    machine.write(CONF, "acl_file /etc/mosquitto/acl\nlistener 1884\n", "a")
    before = machine.read(CONF), machine.read("/etc/mosquitto/blepos.passwd")
    set_up(machine, lan=True)
    set_up(machine)
    assert (machine.read(CONF), machine.read("/etc/mosquitto/blepos.passwd")) == before
    machine.run("rm /etc/blepos/mqtt-password")  # for a new one
    set_up(machine, lan=True)
    assert lets_in(machine, BLEPOS) and lets_in(machine, "-u ada -P secret", 1884)


@pytest.mark.parametrize("where", [OWN_CONF, "/etc/mosquitto/mosquitto.conf", "/srv/elsewhere/own.conf"])
def test_a_broker_with_a_password_and_no_listener_is_left_alone(machine, where):
    machine.run(ADD_ADA.format("/etc/mosquitto/passwd"))
    machine.write(where, "allow_anonymous false\npassword_file /etc/mosquitto/passwd\n", "a")
    if "elsewhere" in where:
        machine.write("/etc/mosquitto/mosquitto.conf", "include_dir /srv/elsewhere\n", "a")
    admitted_strangers = lets_in(machine)  # 2.0.11 does, from this machine, as long as it has no listener
    assert "left as it is" in set_up(machine)
    assert "settings of your own" in set_up(machine, lan=True, status=2)
    assert not machine.path(CONF).exists()
    assert lets_in(machine) == admitted_strangers and lets_in(machine, "-u ada -P secret")


def test_a_password_that_is_set_after_the_installation_holds(machine):
    set_up(machine)
    machine.run(ADD_ADA.format("/etc/mosquitto/passwd"))
    machine.write(OWN_CONF, "listener 1884\nallow_anonymous false\npassword_file /etc/mosquitto/passwd\n")
    set_up(machine)
    assert not lets_in(machine, port=1884) and lets_in(machine, "-u ada -P secret", 1884)


IN_THE_BACKGROUND = """[Service]
Type=forking
RemainAfterExit=yes
GuessMainPID=no
Restart=no
ExecStart=
ExecStart=/bin/sh -c '/usr/sbin/mosquitto -c /etc/mosquitto/mosquitto.conf &'
"""


@pytest.mark.parametrize("drop_in", ["", IN_THE_BACKGROUND], ids=["a unit", "a SysV script"])
def test_settings_with_which_the_broker_does_not_start_are_taken_back(machine, drop_in):
    machine.write("/etc/systemd/system/mosquitto.service.d/start.conf", drop_in)
    machine.run("systemctl daemon-reload")
    set_up(machine)
    before = machine.read(CONF)
    machine.write("/etc/mosquitto/blepos.passwd", "blepos:unreadable\n")
    machine.run("chmod 0 /etc/mosquitto/blepos.passwd")
    assert "as it was" in set_up(machine, lan=True, status=2)
    assert machine.read(CONF) == before and machine.succeeds("systemctl is-active mosquitto")
