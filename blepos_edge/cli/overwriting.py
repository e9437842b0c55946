"""What a command's output may replace. Call these before the work, so that a mistake shows at once."""

import argparse
import os
from pathlib import Path
from typing import Callable, Iterable, List, Optional

from blepos_edge.base.errors import UserError
from blepos_edge.config.document import read_document
from blepos_edge.inference.model import load_model
from blepos_edge.site import Site


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="let --out replace a recording, or a file of another kind")


def is_model(path: Path) -> bool:
    try:
        return bool(load_model(path))
    except UserError:
        return False


def is_site_file(path: Path) -> bool:
    try:
        return {"site", "anchor"} <= set(read_document(path))
    except UserError:
        return False


def files_named_by(site: Site) -> List[Path]:
    """The secrets, floor plans, shadowing map and history, which nothing that a command writes can stand in for."""
    mqtt = site.mqtt
    named = [mqtt.password_file, mqtt.ca_file, mqtt.cert_file, mqtt.key_file, site.shadowing and site.shadowing.path]
    named.append(site.history and site.history.file)
    named += [receiver.options.get("key_file") for receiver in site.receivers]
    named += [floor.plan.image for floor in site.floors if floor.plan]
    return [path for path in named if path]


def refuse_inputs(out: Optional[Path], inputs: Iterable[Path]) -> None:
    """Not even --force lets a command write over a file that it reads."""
    if out and any(os.path.realpath(str(out)) == os.path.realpath(str(path)) for path in inputs):
        raise UserError(f"{out}: this is also an input, and would be lost. Choose another name for the output.")


def refuse_loss(args: argparse.Namespace, kind: str = "", is_of_kind: Callable[[Path], bool] = lambda _: False) -> None:
    """Without --force, --out may replace only an empty file, or an earlier result of the command's own kind."""
    out = args.out
    if args.force or not os.path.isfile(str(out)) or not out.stat().st_size or is_of_kind(out):
        return
    what = f"this file is no {kind}" if kind else "this file exists"
    raise UserError(f"{out}: {what}, and would be lost. Choose another name for --out, or add --force to replace it.")
