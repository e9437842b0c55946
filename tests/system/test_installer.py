"""scripts/install-jetson with real pip, systemd and mosquitto. A JetPack's apt, CUDA and GPU are stand-ins."""

import subprocess
import time

import pytest
from harness import ROOT, wait_for
from machine import JETPACK_4, JETPACK_5, JETPACK_6, SITE, booted

DROP_IN = "/etc/systemd/system/ModemManager.service.d/blepos-edge.conf"
LOGIN = '-u blepos -P "$(cat /etc/blepos/mqtt-password)"'
FIRST_RELEASE = "1afb734"


@pytest.fixture
def machine(tmp_path):
    with booted(tmp_path) as machine:
        yield machine


def serve_the_example_model(machine):
    """Returns `health`, after a position has come from the model."""
    machine.run(
        f"""cp /source/benchmarks/example-models/fusion.onnx /etc/blepos
        sed 's/"demo"/"lab"/' /source/blepos_edge/simulation/demo.toml >{SITE}
        printf '[positioning]\\nmodel = "fusion.onnx"\\n' >>{SITE}"""
    )
    machine.simulate_receivers()
    assert machine.receive("tags/forklift/position")["method"] == "fusion"
    return machine.receive("health")


def assert_calibrates(machine):
    machine.run(f"cd /run; blepos simulate {SITE} --out survey.csv --seconds 90")
    machine.run(f"cd /run; sed '0,/^yaw_deg = .*/s//yaw_deg = 200/' {SITE} >turned.toml")
    assert "Wrote" in machine.run("cd /run; blepos calibrate turned.toml survey.csv --out calibrated.toml")


def assert_reloads_and_has_its_map(machine):
    process = machine.service("MainPID")
    machine.write(SITE, '[history]\n[[zone]]\nname = "all"\noutline_m = [[0, 0], [12, 0], [12, 8], [0, 8]]\n', "a")
    machine.run("systemctl reload blepos-edge")
    assert machine.receive("health")["reloads"] == 1
    fetch = "/opt/blepos-edge/bin/python -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())'"
    wait_for(lambda: machine.succeeds(f"{fetch} http://127.0.0.1:8484/metrics | grep -q 'history_writing[^ ]* 1'"), 60)
    assert "127.0.0.1:8484" in machine.run("ss -ltn") and machine.succeeds("ls /var/lib/blepos-edge/lab-history.sqlite")

    machine.run(f"sed -i s/tag_height_m/tag_hieght_m/ {SITE}; ! systemctl reload blepos-edge")
    assert 'Did you mean "tag_height_m"' in machine.journal() and "tag_h" in machine.service("StatusText")
    assert machine.service("MainPID") == process and machine.receive("tags/forklift/position")
    machine.install("--uninstall")
    assert ":8484" not in machine.run("ss -ltn") and not machine.path("/etc/systemd/system/blepos-map.service").exists()


def running_release(machine):
    return machine.run(f"tr '\\0' '\\n' </proc/{machine.service('MainPID')}/cmdline").split("/bin/python")[0]


def test_jetpack_4_compiles_numba_on_llvm_9_and_serves_on_the_gpu(machine):
    machine.become(JETPACK_4)
    machine.offer_stand_in_pycuda("2022.1+standin")
    machine.compile_numba_as_on_aarch64()
    printed = machine.install()
    assert all(f"Compiling {name}" in printed for name in ("llvmlite-0.36.0", "numba-0.53.1", "pycuda"))
    assert "warning" not in printed and "trigger" in machine.read("/stand-in/udevadm-calls")
    assert "ACM_INTERFACE=0" in machine.run("cat /proc/$(systemctl show ModemManager --value -p MainPID)/environ")
    llvm = machine.run("/opt/blepos-edge/bin/python -c 'import llvmlite.binding as b; print(b.llvm_version_info)'")
    assert llvm.startswith("(9,")
    assert "127.0.0.1:1883" in machine.run("ss -ltn") and "0.0.0.0:1883" not in machine.run("ss -ltn")
    assert serve_the_example_model(machine)["backend"] == "tensorrt"
    assert_calibrates(machine)
    machine.run("cd /run; blepos-report --methods fusion --tags 1 --seconds 2 --out report.md || [[ $? == 1 ]]")
    assert all(text in machine.read("/run/report.md") for text in ("R32", "8.2.1", "fusion         tensorrt"))


def test_jetpack_4_without_cuda_goes_on_with_the_cpu(machine):
    machine.become(JETPACK_4, sdk=False)
    assert "on the CPU. PyCUDA cannot be compiled without cuda.h" in machine.install("--map")
    assert "nvidia-jetpack" not in machine.read("/stand-in/installed")
    assert serve_the_example_model(machine)["backend"] == "onnxruntime"
    assert_reloads_and_has_its_map(machine)


def test_requirements_that_do_not_resolve_stop_it_before_anything_is_compiled(machine):
    machine.become(JETPACK_4)
    source = machine.changed_source("sed -i 's/scipy>=1.5.4/scipy>=99/' setup.cfg")
    printed = machine.install(status=2, source=source)
    assert "could not be resolved" in printed and "Compiling" not in printed
    assert not list(machine.path("/opt/blepos-edge/releases").iterdir())
    machine.write("/etc/nv_tegra_release", "# R32 (release), REVISION: 6.1, BOARD: t210ref\n")
    assert "too old" in machine.install(status=2)


def test_jetpack_5_fetches_the_sdk_and_survives_a_pycuda_that_does_not_compile(machine):
    machine.become(JETPACK_5, sdk=False)
    printed = machine.install()
    assert "nvidia-jetpack" in machine.read("/stand-in/installed") and not machine.path(DROP_IN).exists()
    assert "on the CPU. PyCUDA could not be compiled" in printed
    assert serve_the_example_model(machine)["backend"] == "onnxruntime"


def test_jetpack_6_serves_on_the_gpu_and_only_a_sound_upgrade_takes_over(machine):
    machine.become(JETPACK_6)
    machine.offer_stand_in_pycuda("9999")
    machine.install()
    assert serve_the_example_model(machine)["backend"] == "tensorrt"
    assert_calibrates(machine)
    first, process = running_release(machine), machine.service("MainPID")

    stricter = machine.changed_source("sed -i '/\"model\": file_name/d' blepos_edge/config/schema.py")
    printed = machine.install(status=2, source=stricter)
    assert "positioning.model: unknown key" in printed and "Compiling" not in printed
    machine.run("mv /etc/blepos/fusion.onnx /run")
    assert "cannot read the model" in machine.install(status=2)
    machine.run("mv /run/fusion.onnx /etc/blepos")
    assert machine.service("MainPID") == process and machine.receive("tags/forklift/position")
    assert "no earlier version" in machine.install("--rollback", status=2)

    crashing = machine.changed_source("echo 'raise SystemExit(1)' >>blepos_edge/cli/run.py")
    assert "is back in service" in machine.install(status=2, source=crashing)
    assert running_release(machine) == first and machine.receive("tags/forklift/position")

    machine.install(source=machine.changed_source("sed -i 's/0.1.0/0.2.0/' blepos_edge/__init__.py"))
    assert machine.receive("health")["version"] == "0.2.0" and "0.2.0" in machine.run("blepos --version")
    machine.install("--rollback")
    assert running_release(machine) == first and machine.receive("health")["backend"] == "tensorrt"
    assert len(list(machine.path("/opt/blepos-edge/releases").iterdir())) == 2

    hanging_up = machine.changed_source(
        "sed -i 's/^restart_service() .*/restart_service() { exit 9; }/' scripts/*/rel*"
    )
    machine.install("--rollback", status=9, source=hanging_up)
    machine.install("--rollback")
    assert running_release(machine) == first and machine.receive("tags/forklift/position")


def test_an_installation_of_the_first_release_is_upgraded_and_can_come_back(machine):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        pytest.skip("this copy lacks the project's history")
    machine.path("/first.tar").write_bytes(archive.stdout)
    machine.run("mkdir /first; tar -C /first -xf /first.tar")
    machine.install(source="/first")
    serve_the_example_model(machine)
    machine.install()
    assert "loads" in machine.run(f"blepos check {SITE}") and machine.receive("tags/forklift/position")
    machine.install("--rollback")
    assert "invalid choice" in machine.run(f"blepos check {SITE}", status=2)
    assert machine.receive("tags/forklift/position")["method"] == "fusion"


def test_on_debian_the_service_lives_behind_a_password_and_is_removed(machine):
    machine.install()
    assert machine.path("/etc/systemd/system/multi-user.target.wants/blepos-edge.service").is_symlink()
    wait_for(lambda: "0 of 2 receivers working, 0 tags present, broker connected" in machine.service("StatusText"), 30)
    warnings = machine.journal("-p warning")
    assert "there is no such port" in warnings and "connected" not in warnings

    assert "would be locked out" in machine.install("--lan", status=2)
    machine.write(SITE, 'username = "blepos"\npassword_file = "mqtt-password"\n# my own\n', "a")
    machine.install("--lan")
    assert "# my own" in machine.read(SITE) and not machine.succeeds("mosquitto_pub -t a -m b")

    # A start time-out shorter than compiling takes, to show that the daemon puts it off.
    machine.write("/etc/systemd/system/blepos-edge.service.d/quick.conf", "[Service]\nTimeoutStartSec=8\nWatchdogSec=5")
    machine.run("systemctl daemon-reload; rm -r /var/cache/blepos-edge/numba")
    machine.simulate_receivers()
    assert "x_m" in machine.receive("tags/forklift/position", LOGIN)

    machine.run("systemctl kill -s STOP blepos-edge")
    wait_for(lambda: machine.service("NRestarts") == "1" and machine.service("SubState") == "running", 90)
    assert "x_m" in machine.receive("tags/forklift/position", LOGIN)

    machine.run("systemctl stop blepos-edge")
    assert (machine.service("Result"), machine.service("ExecMainStatus")) == ("success", "0")
    assert machine.receive("status", LOGIN) == "offline"

    machine.run(f"sed -i s/tag_height_m/tag_hieght_m/ {SITE}; ! systemctl start blepos-edge")
    time.sleep(6)
    assert (machine.service("ActiveState"), machine.service("NRestarts")) == ("failed", "0")
    assert 'Did you mean "tag_height_m"' in machine.journal()

    machine.install("--uninstall")
    gone = ["/opt/blepos-edge", "/etc/systemd/system/blepos-edge.service", "/usr/local/bin/blepos"]
    assert not machine.succeeds(" || ".join(f"ls -d {name}" for name in gone)) and machine.path(SITE).exists()
