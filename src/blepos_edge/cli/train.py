"""Train a model on surveys, and print its error on stretches of them that were held out.

example: blepos train site.toml survey1.csv survey2.csv --out lab.onnx
"""

import argparse
from pathlib import Path

from blepos_edge.cli import options
from blepos_edge.cli.evaluate import print_table
from blepos_edge.evaluation import load_survey
from blepos_edge.files import refuse_overwrite, replacing
from blepos_edge.methods import geometry
from blepos_edge.methods.trained import LEARNED_METHODS
from blepos_edge.site import load_site


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    parser.add_argument("surveys", type=Path, nargs="+", metavar="SURVEY", help="recordings with the true place")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the model file to write")
    parser.add_argument(
        "--method", choices=list(LEARNED_METHODS), default="cnn-attention", help="(default: %(default)s)"
    )
    options.add_seed(parser, "the training")
    parser.add_argument(
        "--effort",
        type=options.within(0.01, 100),
        default=1.0,
        metavar="X",
        help="multiplies the length of the training (default: 1)",
    )


def main(args: argparse.Namespace) -> None:
    site = load_site(args.site)
    refuse_overwrite(args.out, args.site, *args.surveys)
    surveys = [load_survey(site, path) for path in args.surveys]
    options.need_extra(
        "train", "torch", "onnx", otherwise=". Train on a workstation, and copy the model to the Jetson."
    )
    from blepos_edge.training.train import TRAINERS, train

    with replacing(args.out) as file:  # opened first, so that a bad name shows before the wait
        outcome = train(TRAINERS[args.method](site, args.seed, args.effort), surveys)
        file.write(outcome.onnx_bytes)
    rows = ((args.method, outcome.held_out), (geometry.NAME, outcome.held_out_by_geometry))
    print_table([{"held-out error": name, **scores.summary()} for name, scores in rows], "held-out error")
    print(
        f'Wrote {args.out}. To use it, put it beside the site file and set model = "{args.out.name}" in [positioning].'
    )
