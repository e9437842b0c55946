"""Train a model on surveys, and print its error where they were held out.

example: blepos train site.toml survey1.csv survey2.csv --out lab.onnx
"""

import argparse
import functools
import logging
from pathlib import Path
from typing import Any, List, Tuple

from blepos_edge.base.errors import UserError
from blepos_edge.base.files import replacing
from blepos_edge.cli import options, overwriting
from blepos_edge.cli.evaluate import print_table
from blepos_edge.data.recording import Recording
from blepos_edge.positioning.methods import geometry
from blepos_edge.positioning.methods.autoencoder import NOISE_SCHEMES
from blepos_edge.positioning.methods.fusion import Fusion
from blepos_edge.positioning.methods.registry import LEARNED_METHODS
from blepos_edge.site import Site
from blepos_edge.survey.load import load_survey
from blepos_edge.survey.spots import THIN_M, thin_places
from blepos_edge.survey.stretches import without_anchors

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    options.add_surveys(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the model file to write")
    overwriting.add_force(parser)
    parser.add_argument("--method", choices=list(LEARNED_METHODS), default="fusion", help="(default: %(default)s)")
    options.add_seed(parser, "the training")
    parser.add_argument(
        "--effort",
        type=options.within(0.01, 100),
        default=1.0,
        metavar="X",
        help="multiplies the length of the training (default: 1)",
    )
    paper = parser.add_argument_group("options of --method autoencoder, which are stored in the model")
    paper.add_argument(
        "--history", type=options.within(4, 100, int), metavar="N", help="samples of each anchor (default: 20)"
    )
    paper.add_argument("--noise-scheme", choices=NOISE_SCHEMES, help="of the pretraining (default: occurrence)")
    paper.add_argument("--noise-factor", type=options.within(0, 0.95), metavar="X", help="(default: 0.5)")
    paper.add_argument(
        "--cell-m",
        type=options.within(0.05, 50),
        metavar="M",
        help="the side of a cell (default: the survey's spacing)",
    )


def _trainer(site: Site, args: argparse.Namespace) -> Any:
    from blepos_edge.training.autoencoder import AutoencoderTrainer, Options
    from blepos_edge.training.train import TRAINERS

    given = {key: getattr(args, key) for key in Options._fields if getattr(args, key) is not None}
    if args.method == AutoencoderTrainer.method:
        return AutoencoderTrainer(site, args.seed, args.effort, Options(**given))
    if given:
        raise UserError(
            f"--{min(given).replace('_', '-')} belongs to another method. Add --method autoencoder, or leave it out."
        )
    return TRAINERS[args.method](site, args.seed, args.effort)


def _load(site: Site, args: argparse.Namespace) -> Tuple[Site, List[Recording]]:
    """The site and the surveys, without the anchors that the user ignores or that the surveys never heard."""
    is_fusion = args.method == Fusion.name
    if len(site.floors) > 1 and not is_fusion:
        raise UserError(f"{site.path}: {args.method} knows one floor, and this site has several. Use --method fusion.")
    ignored = options.ignored_anchors(args, site)
    surveys = [load_survey(site, path, needs_places=not is_fusion) for path in args.surveys]
    heard = {index for survey in surveys for index in set(survey.reports.anchor.tolist())}
    unheard = [
        anchor_id for index, anchor_id in enumerate(site.anchor_ids) if index not in heard and anchor_id not in ignored
    ]
    if unheard:
        log.warning("the model goes without these anchors, of which the survey has no reports: %s", ", ".join(unheard))
    return without_anchors(site, surveys, ignored + unheard)


def _print_thin_places(site: Site, surveys: List[Recording]) -> None:
    share, places = thin_places(site, surveys)
    if places:
        on = [f' on "{floor.name}"' if len(site.floors) > 1 else "" for floor in site.floors]
        listed = ", ".join(f"({x_m:.1f}, {y_m:.1f}){on[floor]}" for (x_m, y_m), floor in places)
        print(
            f"The survey is thin: {max(share, 0.01):.0%} of the floor is over {THIN_M:g} m from it. "
            f"Record next at {listed}."
        )
    else:
        print(f"The survey is nowhere thin: all of the floor is within {THIN_M:g} m of it.")


def main(args: argparse.Namespace) -> None:
    site = options.site(args)
    overwriting.refuse_inputs(args.out, [args.site, *args.surveys, *overwriting.files_named_by(site)])
    overwriting.refuse_loss(args, "model", overwriting.is_model)
    site, surveys = _load(site, args)
    options.need_extra(
        "train", "torch", "onnx", otherwise=". Train on a workstation, and copy the model to the Jetson."
    )
    from blepos_edge.training.train import train

    with replacing(args.out) as file:  # opened first, so that a bad name shows before the wait
        outcome = train(site, surveys, functools.partial(_trainer, args=args))
        file.write(outcome.onnx_bytes)
    for finding in outcome.calibration.findings:
        print(finding)
    rows = ((args.method, outcome.held_out), (geometry.NAME, outcome.held_out_by_geometry))
    print_table([{"held out": name, **figures} for name, figures in rows], "held out")
    if outcome.lean == 1:
        print("The network did not beat geometry where it was held out, so the model serves by its calibration alone.")
    elif outcome.lean:
        print(f"The model leans on geometry by {outcome.lean:.0%}. A denser survey would let it lean less.")
    elif args.method != Fusion.name and outcome.held_out["mean_m"] > outcome.held_out_by_geometry["mean_m"]:
        print("The model was no better than geometry at places that it had not seen. Survey more densely.")
    _print_thin_places(site, surveys)
    print(
        f'Wrote {args.out}. To use it, put it beside the site file and set model = "{args.out.name}" in [positioning].'
    )
