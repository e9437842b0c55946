#!/usr/bin/env python3
"""The time and memory of the other commands on a small and a large input, and of each decoder.

All inputs are simulated. The large recording has 4.4 million reports from 100 tags.

example: benchmarks/interfaces.py --only decoders
"""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import subprocess
import tempfile
import threading
import time
import timeit
from pathlib import Path
from typing import Any, Dict, Iterator

from harness import BLEPOS, describe_machine, json_file, run_main
from latency import steady_load
from models import FOLDER, example_model

from blepos_edge.simulation.boards import BOARDS
from blepos_edge.simulation.rig import EXAMPLE_SITE, Rig
from blepos_edge.site import Receiver, Tag, TagList
from blepos_edge.sources.identity import Identities
from blepos_edge.sources.protocols.registry import PROTOCOLS

SIZES = {"tiny": (1, 1), "small": (1, 120), "a tenth": (100, 116), "large": (100, 1160)}  # tags, and seconds
Row = Dict[str, Any]


def timed(*arguments: Any) -> Row:
    """The wall time, CPU time and peak memory of one command."""
    start_s, peak_kb, cpu_s = time.monotonic(), 0, -sum(os.times()[2:4])
    with subprocess.Popen(
        [*BLEPOS, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:  # getrusage would count this process's own peak as the child's
            time.sleep(0.01)
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak_kb = int(found.group(1)) if found else peak_kb
    if process.returncode and (arguments[0], process.returncode) != ("calibrate", 1):  # which found no gain
        raise RuntimeError(f"blepos {' '.join(map(str, arguments))} failed")
    return {"wall s": time.monotonic() - start_s, "CPU s": cpu_s + sum(os.times()[2:4]), "peak MB": peak_kb * 1.024e-3}


def commands(folder: Path, args: argparse.Namespace) -> Iterator[Row]:
    site, start_up_s = folder / "site.toml", {}
    site.write_text(EXAMPLE_SITE.read_text() + '[[tag]]\nid = "*"\n')
    models = {
        method: model for method, model in ((m, example_model(m, args.models)) for m in ("geometry", "fusion")) if model
    }
    yield {"what": "--help", **timed("--help")}
    for size, (tags, seconds) in SIZES.items():
        path = folder / "survey.csv"
        figures = {"simulate": timed("simulate", site, "--out", path, "--force", "--tags", tags, "--seconds", seconds)}
        for method, model in models.items():
            figures[f"replay, {method}"] = timed("replay", site, path, "--model", model)
        figures["evaluate"] = timed("evaluate", site, path)
        if size in ("small", "large"):
            figures["calibrate"] = timed("calibrate", site, path, "--out", folder / "calibrated.toml")
        if size in ("small", "large") and importlib.util.find_spec("torch"):
            figures["train"] = timed("train", site, path, "--out", folder / "model.onnx")
        with path.open("rb") as file:
            count = sum(1 for _ in file) - 1
        for what, row in figures.items():
            work_s = row["wall s"] - start_up_s.setdefault(what, row["wall s"] if size == "tiny" else 0.0)
            yield {
                "what": f"{what}, {count} reports",
                **row,
                **({"reports/s after start-up": count / work_s} if tags > 1 else {}),
            }


def recording(folder: Path, _args: argparse.Namespace) -> Iterator[Row]:
    for tag_count in (1, 100, 1000):
        with Rig(EXAMPLE_SITE, folder, tag=[]) as rig:
            player = threading.Thread(target=rig.play, args=(rig.script(steady_load(rig.site, 9, tag_count, 10.0)),))
            player.start()
            row = timed("record", rig.site.path, "--out", folder / f"{tag_count}.csv", "--seconds", 5)
            player.join()
        yield {
            "what": f"record for 5 s, {tag_count} tags",
            **row,
            "rows": (folder / f"{tag_count}.csv").read_bytes().count(b"\n") - 1,
        }


def decoders(_folder: Path, _args: argparse.Namespace) -> Iterator[Row]:
    for protocol in BOARDS:
        receiver = Receiver("", protocol)
        board, decoder = (
            BOARDS[protocol](receiver, 0),
            PROTOCOLS[protocol].decoder(receiver, Identities(TagList([Tag("*")]))),
        )
        decoder.warm_up()
        for count in (10, 1000):
            data = b"".join(board.frame(number, f"{number:012d}", [-60, 10, 20]) for number in range(count))
            best_s = min(timeit.repeat(lambda: decoder.feed(data, 0.0), number=1, repeat=50))  # noqa: B023
            yield {"what": f"{protocol}, {count} reports a call", "us a report": 1e6 * best_s / count}


PARTS = {part.__name__: part for part in (commands, recording, decoders)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--models", type=Path, default=FOLDER, metavar="DIR", help="where the models are kept (default: %(default)s)"
    )
    parser.add_argument("--json", type=json_file, metavar="FILE", help="also write the rows to this file")
    args, rows = parser.parse_args(), []
    print(f"Simulated inputs; {describe_machine()}")
    for name in args.only:
        with contextlib.ExitStack() as stack:
            for row in PARTS[name](Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="blepos-"))), args):
                rows.append(row)
                cells = [f"{value:9.{0 if value >= 100 else 2}f} {key}" for key, value in row.items() if key != "what"]
                print(f"{row['what']:38}", *cells, flush=True)
    if args.json:
        args.json.write_text(json.dumps({"machine": describe_machine(), "rows": rows}, indent=1))
    return 0


if __name__ == "__main__":
    run_main(main)
