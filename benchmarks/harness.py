"""The real parts that the benchmarks and the tests drive: a private mosquitto, the daemon, and a subscriber."""

import argparse
import contextlib
import json
import os
import platform
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence

from blepos_edge.base.errors import UserError
from blepos_edge.broker.connection import Connection
from blepos_edge.simulation.broker import LOOPBACK, free_port
from blepos_edge.site import Mqtt

BLEPOS = [sys.executable, "-m", "blepos_edge"]
ROOT = Path(__file__).resolve().parent.parent
SITES = Path(os.environ.get("BLEPOS_SITES", ROOT.parent / "shared" / "sites"))  # the public recordings
START_LIMIT_S = 1800  # a Jetson Nano may first have to compile kernels and build engines


def run_main(main: Callable[[], int]) -> None:
    """Exit with the status of a benchmark's `main`, or with 2 after a user's mistake."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # for child processes, which would fight over the cores
    try:
        sys.exit(main())
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


def json_file(name: str) -> Path:
    """An argument type for --json, which may replace earlier figures and nothing else."""
    path = Path(name)
    if path.is_file() and path.stat().st_size and path.suffix.lower() != ".json":
        raise argparse.ArgumentTypeError(f"{name} exists, and would be lost. Give a new name, or that of a .json file")
    return path


def wait_for(condition: Callable[[], Any], limit_s: float, what: str = "the condition") -> Any:
    """The first true value of `condition()`."""
    give_up_s = time.monotonic() + limit_s
    while True:
        value = condition()
        if value:
            return value
        if time.monotonic() > give_up_s:
            raise TimeoutError(f"waited {limit_s} s for {what}")
        time.sleep(0.02)


def describe_machine() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{found.group(1) if found else platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    )


def meminfo_mb() -> Dict[str, float]:
    sizes = re.findall(r"^(\w+): +(\d+) kB", Path("/proc/meminfo").read_text(), re.MULTILINE)
    return {name: int(size_kib) * 1.024e-3 for name, size_kib in sizes}


def available_mb() -> float:
    """The machine's available memory. On a Jetson it shows what the GPU takes, which a resident size leaves out."""
    return meminfo_mb()["MemAvailable"]


def resident_mb_of(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


class Process:
    """A child process whose output goes to a file, and which is killed on leaving a `with` block."""

    def __init__(self, command: Sequence[str], log_path: Path, env: Optional[Dict[str, str]] = None) -> None:
        self._command, self._log_path, self._env = (
            [str(word) for word in command],
            log_path,
            {**os.environ, **(env or {})},
        )
        self.start()

    def start(self) -> None:
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env
            )

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: Any) -> None:
        self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    @contextlib.contextmanager
    def frozen(self) -> Any:
        self.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(signal.SIGCONT)

    @property
    def log(self) -> str:
        return self._log_path.read_text(encoding="utf-8", errors="replace")

    def cpu_s(self) -> float:
        """The CPU time of all its threads, as the kernel counts it."""
        return time.clock_gettime(~self.process.pid << 3 | 2)  # the id that clock_getcpuclockid(3) would give

    def counts(self) -> Dict[str, int]:
        return {
            kind: len(os.listdir(f"/proc/{self.process.pid}/{name}"))
            for kind, name in (("threads", "task"), ("descriptors", "fd"))
        }

    def resident_mb(self) -> float:
        return resident_mb_of(self.process.pid)


class Mosquitto(Process):
    """On a free loopback port, with nothing kept on disk. `settings` are lines of its configuration."""

    def __init__(self, folder: Path, settings: Sequence[str] = ("allow_anonymous true",)) -> None:
        program = shutil.which("mosquitto", path=os.environ.get("PATH", "") + ":/usr/sbin")
        if not program:
            raise UserError("mosquitto is not installed. Run: sudo apt-get install mosquitto")
        self.port = free_port()
        self.table = {"host": LOOPBACK, "port": self.port}  # for a site file's [mqtt]
        lines = [f"listener {self.port} {LOOPBACK}", "max_queued_messages 100000", *settings]
        if os.geteuid() == 0:
            lines.append("user root")  # or it could not read its files in a private folder
        if b"version 1.4" not in subprocess.run([program, "-h"], stdout=subprocess.PIPE).stdout:  # as on JetPack 4
            lines.append("set_tcp_nodelay true")
        configuration = folder / f"mosquitto-{self.port}.conf"
        configuration.write_text("\n".join(lines) + "\n")
        super().__init__([program, "-c", str(configuration)], configuration.with_suffix(".log"))

    def start(self) -> None:
        super().start()
        wait_for(self._answers, 10, "mosquitto to listen")

    def _answers(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0


class Message(NamedTuple):
    received_s: float  # Unix time
    topic: str
    payload: bytes


class Subscriber:
    """Keeps every message on some topics, with the time at which it arrived."""

    def __init__(self, settings: Mqtt, filters: Sequence[str] = ("#",)) -> None:
        self.messages: List[Message] = []
        self.connection = Connection(settings)
        for each in filters:
            self.connection.subscribe(
                each, lambda got: self.messages.append(Message(time.time(), got.topic, got.payload))
            )
        self.connection.start()
        wait_for(lambda: self.connection.up, 10, "the subscriber to connect")

    def __enter__(self) -> "Subscriber":
        return self

    def __exit__(self, *_: Any) -> None:
        self.connection.close()

    def on(self, ending: str, since_s: float = 0.0) -> List[Message]:
        """The messages whose topic has this ending."""
        return [m for m in list(self.messages) if m.received_s >= since_s and m.topic.endswith(ending)]

    def values(self, ending: str, since_s: float = 0.0) -> List[Dict[str, Any]]:
        return [json.loads(message.payload.decode()) for message in self.on(ending, since_s) if message.payload]

    def status(self) -> Optional[str]:
        return next((message.payload.decode() for message in reversed(self.on("/status"))), None)

    def next_health(self, limit_s: float = 15.0) -> Dict[str, Any]:
        """The first `health` that was made after this call."""
        now_s = time.time()
        return wait_for(lambda: [h for h in self.values("/health", now_s) if h["time_s"] > now_s], limit_s, "health")[0]


class Daemon(Process):
    """`blepos run`."""

    def __init__(
        self, site_path: Path, *arguments: str, env: Optional[Dict[str, str]] = None, program: Sequence[str] = BLEPOS
    ) -> None:
        super().__init__([*program, "run", str(site_path), *arguments], site_path.with_name("daemon.log"), env)

    def wait_until_online(self, subscriber: Subscriber, limit_s: float = START_LIMIT_S) -> None:
        wait_for(lambda: subscriber.status() == "online" or self.process.poll() is not None, limit_s, "online")
        if self.process.poll() is not None:
            raise UserError(f"the daemon did not start:\n{self.log}")
