"""The `blepos` command. Each subcommand is a module with `add_arguments` and `main`, imported only when it runs."""

import argparse
import gc
import importlib
import logging
import os
import sys
from typing import Optional, Sequence

from blepos_edge import __version__
from blepos_edge.base.errors import UserError

COMMANDS = {
    "run": "read the receivers and publish positions over MQTT",
    "check": "check a site file and its model, opening no port",
    "reload": "have the running daemon take up its changed site file",
    "replay": "print the positions that run would have published for a recording",
    "evaluate": "measure the error against a survey's truth",
    "train": "train a model on surveys",
    "calibrate": "learn from surveys how the anchors hang and how the building sounds",
    "record": "record reports, with the true place or zone for a survey",
    "survey": "survey the site from a phone, and write an improved site file",
    "doctor": "check each link from the ports to the broker, and say what to fix",
    "engine": "build, check and time a model's TensorRT engines",
    "map": "serve a live map of the site",
    "simulate": "simulate a site: a survey, a map of the error to expect, or live receivers",
    "demo": "run a simulated room through the real daemon and a broker",
}


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="blepos",
        description="Bluetooth LE indoor positioning: receivers' reports in, positions on MQTT.",
        epilog="Try it without hardware: blepos demo",
    )
    parser.add_argument("--version", action="version", version=f"blepos-edge {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    commands.required = True
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter)
        if name in argv[:1]:
            module = importlib.import_module(f"{__name__}.{name}")
            command.description = module.__doc__
            command.set_defaults(main=module.main)
            module.add_arguments(command)
    return parser.parse_args(argv)


def main(argv: Optional[Sequence[str]] = None) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and idle BLAS threads spin
    gc.set_threshold(100_000)  # a full collection walks all of numba's objects, which takes 50 ms
    logging.basicConfig(format="blepos: %(message)s")
    logging.getLogger("blepos_edge").setLevel(logging.INFO)
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        status = args.main(args)
        sys.stdout.flush()
        return status or 0
    except UserError as error:
        print(f"blepos: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
