#!/usr/bin/env python3
"""One report on this device, fit to paste into a bug report: versions, memory, engines and latency.

It builds each method's TensorRT engines from the example models, checks them against ONNX Runtime, and runs the
latency benchmark on TensorRT and on the CPU. The load is simulated. Your site, ports and broker are left alone, and
the report holds nothing of them. The exit status is 1 if anything failed.

example: sudo blepos-report
"""

import argparse
import contextlib
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, Dict, List, Sequence

import latency
from harness import BLEPOS, Process, available_mb, describe_machine, meminfo_mb, run_main
from models import FOLDER, METHODS, example_model

from blepos_edge import __version__
from blepos_edge.base.errors import UserError
from blepos_edge.cli import options
from blepos_edge.simulation.rig import EXAMPLE_SITE

JETSON_RELEASE = Path("/etc/nv_tegra_release")
RATE_HZ = 10.0

# Each is a shell command, of which the first line of output is kept.
SYSTEM_FACTS = {
    "board": "tr -d '\\0' </proc/device-tree/model",
    "Jetson Linux": f"cat {JETSON_RELEASE}",
    "power mode": "nvpmodel -q | grep 'Power Mode'",
    "system": '. /etc/os-release && echo "$PRETTY_NAME, kernel $(uname -rm)"',
    "CUDA": "/usr/local/cuda/bin/nvcc --version | grep release",
    "systemd": "systemctl --version",
    "mosquitto": "PATH=$PATH:/usr/sbin mosquitto -h",
    "the service meanwhile": "systemctl is-active blepos-edge",
}
# Each is a module and its attribute. They are read in other processes, where a crash on import is only a finding.
LIBRARIES = {
    "numpy": ("numpy", "__version__"),
    "SciPy": ("scipy", "__version__"),
    "numba": ("numba", "__version__"),
    "LLVM": ("llvmlite.binding", "llvm_version_info"),
    "ONNX Runtime": ("onnxruntime", "__version__"),
    "TensorRT": ("tensorrt", "__version__"),
    "PyCUDA": ("pycuda", "VERSION_TEXT"),
    "paho-mqtt": ("paho.mqtt", "__version__"),
}


class Report:
    """Each line goes to the file and the screen at once, so that a run that is cut short keeps what it found."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self.problems: List[str] = []

    def add(self, text: str) -> None:
        print(text, file=self._file, flush=True)
        print(text, flush=True)

    @contextlib.contextmanager
    def section(self, title: str):
        self.add(f"\n## {title}\n\n```text")
        yield
        self.add("```")


def first_line(command: Sequence[str]) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    lines = done.stdout.decode(errors="replace").strip().splitlines()
    if done.returncode < 0:
        return f"crashed with signal {-done.returncode}"
    return lines[0] if lines else "not found"


def describe_device() -> Dict[str, str]:
    facts = {"processor": describe_machine()}
    facts["memory"] = "{MemTotal:.0f} MB, {MemAvailable:.0f} MB available; {SwapTotal:.0f} MB of swap".format(
        **meminfo_mb()
    )
    for name, command in SYSTEM_FACTS.items():
        facts[name] = first_line(["sh", "-c", command])
    for name, (module, attribute) in LIBRARIES.items():
        facts[name] = first_line([sys.executable, "-c", f"import {module}; print({module}.{attribute})"])
    return facts


def check_engines(report: Report, method: str, folder: Path) -> bool:
    """Run `blepos engine` on a method's model, and return whether its engines can serve."""
    start_s = time.monotonic()
    before_mb = least_mb = available_mb()
    with Process([*BLEPOS, "engine", example_model(method, FOLDER)], folder / f"{method}.log") as engine:
        while engine.process.poll() is None:
            least_mb = min(least_mb, available_mb())
            time.sleep(0.1)
    for line in engine.log.splitlines():
        if not line.startswith("blepos: building"):
            report.add(re.sub(r"  (engine|\S+\.engine)$", "", line).replace(f"{FOLDER}/", ""))
    if engine.process.returncode == 0:
        took_s = time.monotonic() - start_s
        report.add(f"Built, checked and timed in {took_s:.0f} s, with {before_mb - least_mb:.0f} MB at the peak.\n")
    elif JETSON_RELEASE.exists() or importlib.util.find_spec("pycuda"):  # or no GPU is to be expected
        report.problems.append(f"the engines of {method} cannot serve")
    return engine.process.returncode == 0


def measure_latency(report: Report, method: str, backend: str, tag_count: int, seconds: float) -> None:
    title = f"{method} on {backend} with {tag_count} tags"
    case = latency.Case(tag_count, example_model(method, FOLDER), backend=None if method == "geometry" else backend)
    try:
        row = latency.measure(EXAMPLE_SITE, case, seconds, RATE_HZ)
    except (UserError, TimeoutError) as error:
        report.add(f"{title}: {error}")
        report.problems.append(f"{title} did not run")
        return
    report.add(latency.format_row(row))
    if row["backend"] != backend:
        report.problems.append(f"{title} fell back to {row['backend']}")
    if not latency.passes(row):
        report.problems.append(f"{title} left reports without a position within {latency.LIMIT_MS} ms")


def write_report(report: Report, folder: Path, args: argparse.Namespace) -> None:
    report.add(f"# blepos-edge {__version__}: device report of {time.strftime('%Y-%m-%d')}")
    with report.section("Device"):
        for name, value in describe_device().items():
            report.add(f"{name:22} {value}")
    backends = {method: ["numba" if method == "geometry" else "onnxruntime"] for method in args.methods}
    with report.section("Engines"):
        for method in args.methods:
            if method != "geometry" and check_engines(report, method, folder):
                backends[method].insert(0, "tensorrt")
    with report.section(f"Window latency: 4 simulated receivers, tags at {RATE_HZ:g} Hz, {args.seconds:g} s a row"):
        report.add(latency.HEADING)
        for method in args.methods:
            for backend in backends[method]:
                for tag_count in args.tags:
                    measure_latency(report, method, backend, tag_count, args.seconds)
    report.add("\n## Result\n")
    report.add("\n".join(f"- FAIL: {problem}" for problem in report.problems) or "PASS")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(time.strftime("blepos-report-%Y%m%d-%H%M%S.md")),
        metavar="FILE",
        help="a new file to write (default: one named by the time)",
    )
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS, help="(default: all)")
    parser.add_argument(
        "--tags", type=options.within(1, 2000, int), nargs="+", default=[10, 100], metavar="N", help="(default: 10 100)"
    )
    parser.add_argument(
        "--seconds", type=options.within(2, 600), default=10.0, metavar="N", help="of each row (default: 10)"
    )
    args = parser.parse_args()
    try:
        file = args.out.open("x", encoding="utf-8")
    except OSError as error:
        raise UserError(f"{args.out}: cannot write it: {error.strerror}. Name another file with --out.") from error
    latency.keep_load_even()
    with file, tempfile.TemporaryDirectory(prefix="blepos-report-") as folder:
        os.environ["BLEPOS_CACHE_DIR"] = folder  # so that the engines are really built, and none is left behind
        report = Report(file)
        write_report(report, Path(folder), args)
    print(f"\nWrote {args.out}.")
    return 1 if report.problems else 0


if __name__ == "__main__":
    run_main(main)
