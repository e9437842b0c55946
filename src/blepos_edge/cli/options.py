"""Arguments that several commands take."""

import argparse
import importlib.util
from pathlib import Path
from typing import Any, Callable, Optional

from blepos_edge.errors import UserError
from blepos_edge.site import Site


def add_site(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("site", type=Path, metavar="SITE", help="the site file")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", metavar="FILE", help='a model to use instead of the site file\'s; "none" for geometry'
    )


def model_path(args: argparse.Namespace, site: Site) -> Optional[Path]:
    if args.model is None:
        return site.positioning.model
    return None if args.model == "none" else Path(args.model)


def within(low: float, high: float, kind: Callable[[str], Any] = float) -> Callable[[str], Any]:
    """An argument type for numbers from `low` to `high`."""

    def number(text: str) -> Any:
        value = kind(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"expected a number from {low} to {high}, found {text}")
        return value

    return number


def add_seed(parser: argparse.ArgumentParser, of: str) -> None:
    parser.add_argument(
        "--seed", type=within(0, 2**32 - 1, int), default=0, metavar="N", help=f"seeds {of} (default: 0)"
    )


def need_extra(extra: str, *modules: str, otherwise: str = "") -> None:
    """Refuse to go on without the libraries of one of the package's extras."""
    for module in modules:
        if not importlib.util.find_spec(module):
            raise UserError(f'this needs {module}. In the project\'s folder, run: pip install ".[{extra}]"{otherwise}')


def need_receivers_and_tags(site: Site) -> None:
    if not site.receivers:
        raise UserError(
            f"{site.path}: there are no receivers. Add a [[receiver]] with port, protocol and anchor for each."
        )
    if not site.tags:
        raise UserError(
            f'{site.path}: there are no tags. Add a [[tag]] with the id of each, or id = "*" to follow every one.'
        )
