"""A throw-away overlay of this machine under real systemd, which can be dressed up as a Jetson."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import fake_gpu
from harness import ROOT, wait_for

HERE = Path(__file__).parent
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SITE = "/etc/blepos/site.toml"


class JetPack(NamedTuple):
    release: str  # the first line of /etc/nv_tegra_release
    python: str
    system_packages: str  # Ubuntu's, which are too old for us
    tensorrt: int
    mosquitto: str
    modem_manager: str


JETPACK_4 = JetPack(
    "# R32 (release), REVISION: 7.1, BOARD: t210ref", "3.6", "setuptools==39.0.1", 8, "1.4.15", "1.10.0"
)
JETPACK_5 = JetPack("# R35 (release), REVISION: 4.1, BOARD: t186ref", "3.8", "setuptools==45.2.0", 8, "1.6.9", "1.18.6")
JETPACK_6 = JetPack(
    "# R36 (release), REVISION: 4.0, BOARD: generic", "3.10", "scipy==1.8.0 numpy==1.21.5", 10, "2.0.11", "1.20.0"
)


class Machine:
    def __init__(self, stack, folder):
        self.environment = {**os.environ, "PATH": PATH, "HOME": "/root"}
        self.environment.pop("BLEPOS_CACHE_DIR", None)
        mounts = subprocess.check_output(["findmnt", "-n", "-t", "cgroup2", "-o", "TARGET"], encoding="utf-8")
        own = Path("/proc/self/cgroup").read_text().partition("0::")[2].split()[0]
        self._cgroup = Path(mounts.split()[0] + own) / f"blepos-test-{os.getpid()}"
        self._cgroup.mkdir()
        (folder / "scratch").mkdir()
        namespaces = ["--pid", "--fork", "--kill-child", "--mount", "--uts", "--ipc", "--cgroup"]
        self._outer = subprocess.Popen(
            ["unshare", *namespaces, HERE / "boot", folder / "scratch", ROOT],
            stdin=subprocess.DEVNULL,
            preexec_fn=lambda: (self._cgroup / "cgroup.procs").write_text("0"),
        )
        stack.callback(self._switch_off)
        find_init = ["pgrep", "-x", "systemd", "-P", str(self._outer.pid)]
        self._init = int(wait_for(lambda: subprocess.run(find_init, stdout=subprocess.PIPE).stdout, 60, "systemd"))
        wait_for(lambda: self.succeeds("systemctl is-active basic.target"), 60, "the boot")

    def _switch_off(self):
        subprocess.run(["pkill", "-KILL", "-P", str(self._outer.pid)])
        self._outer.wait()
        subprocess.run(["find", self._cgroup, "-depth", "-type", "d", "-exec", "rmdir", "{}", "+"])

    def path(self, name):
        return Path(f"/proc/{self._init}/root") / name.lstrip("/")

    def write(self, name, text, mode="w"):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        with self.path(name).open(mode) as file:
            file.write(text)

    def read(self, name):
        return self.path(name).read_text()

    def _command(self, script, downloads):
        """downloads: use this machine's network, where pip and apt find their packages, and not the services'."""
        namespaces = ["--mount", "--pid", "--uts", "--ipc", "--cgroup"] + ([] if downloads else ["--net"])
        return ["nsenter", "-t", str(self._init), *namespaces, "bash", "-ec", script]

    def run(self, script, status=0, downloads=False):
        """What a shell script printed, after checking its status."""
        done = subprocess.run(
            self._command(script, downloads),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            env=self.environment,
        )
        assert done.returncode == status, done.stdout[-6000:]
        return done.stdout

    def succeeds(self, script):
        return self.run(f"if {{ {script}; }} &>/dev/null; then echo yes; fi") == "yes\n"

    def install(self, option="", status=0, source="/source"):
        return self.run(f"{source}/scripts/install-jetson {option}", status, downloads=True)

    def service(self, name):
        """A property of the service."""
        return self.run(f"systemctl show blepos-edge --value -p {name}").strip()

    def journal(self, options=""):
        return self.run(f"journalctl -u blepos-edge -o cat --no-pager {options}")

    def receive(self, topic, login=""):
        text = self.run(f"mosquitto_sub {login} -C 1 -W 60 -t blepos/lab/{topic}")
        return json.loads(text) if text.startswith("{") else text.strip()

    def simulate_receivers(self):
        """Lead the site file's ports to simulated boards, and restart the service."""
        self.run(f"blepos simulate {SITE} --live /run/simulated &>/dev/null &")
        wait_for(self.path("/run/simulated/site.toml").exists, 120, "the simulated receivers")
        self.run(f"cat /run/simulated/site.toml >{SITE}; systemctl restart blepos-edge")

    def become(self, jetpack, sdk=True):
        """Take on a JetPack's release file, Python and package versions, with stand-ins for apt, nvcc and the GPU.

        sdk: whether it was flashed with CUDA's compiler and headers. apt offers them in either case.
        """
        subprocess.run([ROOT / "scripts/make-python", jetpack.python], stdout=subprocess.DEVNULL, check=True)
        self.write("/etc/nv_tegra_release", jetpack.release + "\n")
        self.run(
            f"""cp -a /source/.python/{jetpack.python} /opt/python
            ln -sf /opt/python/bin/python{jetpack.python} /usr/bin/python3
            python3 -m pip install -q {jetpack.system_packages}
            install /source/tests/system/stand-ins/apt-get /usr/local/sbin""",
            downloads=True,
        )
        self.write("/stand-in/versions/modemmanager", jetpack.modem_manager)
        self.write("/units/ModemManager.service", "[Service]\nExecStart=/bin/sleep infinity\n")
        self.run("systemctl start ModemManager; install /source/tests/system/stand-ins/udevadm /usr/local/sbin")
        self.use_mosquitto(jetpack.mosquitto)
        fake_gpu.write_packages(self.path("/stand-in/gpu"), jetpack.tensorrt)
        already_here = "python3-venv python3-dev build-essential pkg-config libsystemd-dev zlib1g-dev mosquitto"
        offers = dict.fromkeys([*already_here.split(), "mosquitto-clients", "llvm-9-dev"], "")
        offers["python3-libnvinfer"] = (
            f"cp -r /stand-in/gpu/tensorrt /opt/python/lib/python{jetpack.python}/site-packages"
        )
        offers["nvidia-jetpack"] = (
            "install -D /bin/true /usr/local/cuda/bin/nvcc; install -D /dev/null /usr/local/cuda/include/cuda.h"
        )
        for package, script in offers.items():
            self.write(f"/stand-in/offered/{package}", script)
        if sdk:
            self.run("apt-get install nvidia-jetpack")

    def use_mosquitto(self, version):
        self.write("/stand-in/versions/mosquitto", version)
        self.run("install /source/tests/system/stand-ins/dpkg-query /usr/local/sbin; mv /usr/sbin/mosquitto /stand-in")
        stand_in = "/source/tests/system/stand-ins/mosquitto-1.4" if version < "2" else "/stand-in/mosquitto"
        self.run(f"install {stand_in} /usr/sbin/mosquitto")
        if "1.5" <= version < "2":
            self.run("sed -i /Unknown.configuration/d /usr/sbin/mosquitto")

    def offer_stand_in_pycuda(self, version):
        """Otherwise pip fetches the real one, which does not compile against the stand-in's empty cuda.h."""
        source = self.path(f"/stand-in/pycuda-{version}")
        shutil.copytree(self.path("/stand-in/gpu"), source, ignore=shutil.ignore_patterns("tensorrt"))
        shutil.copy(HERE / "stand-ins/pycuda-setup.py", source / "setup.py")
        self.run(f"mkdir /stand-in/index; tar -C /stand-in -czf /stand-in/index/{source.name}.tar.gz {source.name}")
        self.environment["PIP_FIND_LINKS"] = "/stand-in/index"

    def compile_numba_as_on_aarch64(self):
        """Hide the wheels that only x86-64 has, and offer a real LLVM 9."""
        llvm = ROOT / ".python/llvm-9"
        if not (llvm / "bin/llvm-config").exists():
            subprocess.run(
                ["micromamba", "create", "-yq", "-p", llvm, "-c", "conda-forge", "llvmdev=9.0.0"], check=True
            )
        self.write(
            "/stand-in/offered/llvm-9-dev",
            """ln -s /source/.python/llvm-9/bin/llvm-config /usr/bin/llvm-config-9
            cp /source/.python/llvm-9/lib/libLLVM-9.so /usr/lib""",
        )
        self.environment["PIP_NO_BINARY"] = "llvmlite,numba"

    def changed_source(self, script):
        """A copy of the checkout, as a later version, after running a shell script in it."""
        self.run(
            f"""rm -rf /changed; mkdir /changed; cd /source
            cp -r blepos_edge scripts systemd benchmarks docs engines *.* LICENSE /changed; cd /changed; {script}"""
        )
        return "/changed"


@contextlib.contextmanager
def booted(folder):
    with contextlib.ExitStack() as stack:
        yield Machine(stack, folder)
