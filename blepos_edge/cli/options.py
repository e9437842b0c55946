"""Arguments that several commands take."""

import argparse
import importlib.util
from pathlib import Path
from typing import Any, Callable, List, Optional

from blepos_edge.base.errors import UserError
from blepos_edge.config.doubts import warn_of_doubts
from blepos_edge.config.load import load_site
from blepos_edge.inference.model import Model, load_model
from blepos_edge.site import Site


def add_site(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("site", type=Path, metavar="SITE", help="the site file")


def site(args: argparse.Namespace) -> Site:
    """The site, after a warning of each thing in it that looks like a slip."""
    return warn_of_doubts(load_site(args.site))


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", metavar="FILE", help='a model to use instead of the site file\'s; "none" for geometry'
    )


def model(args: argparse.Namespace, site: Site) -> Optional[Model]:
    path = site.model_path(args.model)
    return load_model(path) if path else None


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


def add_surveys(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("surveys", type=Path, nargs="+", metavar="SURVEY", help="recordings with the true place")
    parser.add_argument(
        "--ignore-anchor",
        action="append",
        default=[],
        metavar="ID",
        help="leave out an anchor that has moved since the survey; can be repeated",
    )


def add_recording_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="the .csv or .csv.gz file to write or continue"
    )


def ignored_anchors(args: argparse.Namespace, site: Site) -> List[str]:
    for anchor_id in args.ignore_anchor:
        if anchor_id not in site.anchor_ids:
            raise UserError(
                f"--ignore-anchor {anchor_id}: {site.path} has no such anchor. It has {', '.join(site.anchor_ids)}."
            )
    return list(args.ignore_anchor)


def add_plot(parser: argparse.ArgumentParser, of: str) -> None:
    parser.add_argument("--plot", type=Path, metavar="FILE", help=f"draw {of} into a .png, .svg or .pdf file")


def load_plots(path: Optional[Path]) -> Any:
    """The module that draws, if a plot was asked for. Call it early, so that a mistake shows before the work."""
    if not path:
        return None
    need_extra("plot", "matplotlib")
    from blepos_edge.survey import plots

    plots.check_name(path)
    return plots
