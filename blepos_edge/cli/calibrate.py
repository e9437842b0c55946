"""Fit each anchor's orientation, path loss and noise to surveys, and write a copy of the site file that has them.

example: blepos calibrate site.toml survey.csv --out calibrated.toml
"""

import argparse
from pathlib import Path

import numpy as np
import tomlkit

from blepos_edge.base.errors import UserError
from blepos_edge.base.files import free_name_beside, replacing
from blepos_edge.cli import options, overwriting
from blepos_edge.config.document import make_paths_absolute, read_document
from blepos_edge.config.load import load_site
from blepos_edge.site import Anchor
from blepos_edge.survey.calibrate import MIN_SPOTS, calibrate
from blepos_edge.survey.evaluate import join_scores, score
from blepos_edge.survey.examples import window_means
from blepos_edge.survey.load import load_survey
from blepos_edge.survey.stretches import stretches_of

FITTED_KEYS = Anchor._fields[Anchor._fields.index("yaw_deg") : Anchor._fields.index("elevation_noise_deg") + 1]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    options.add_surveys(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the site file to write")
    overwriting.add_force(parser)


def _keep_copy(path: Path) -> None:
    """Of a site file that is about to be replaced, since it holds a person's measurements."""
    copy = free_name_beside(path, "before")
    with replacing(copy, copy_of=path) as file:
        file.write(path.read_bytes())
    print(f"The earlier {path} is kept as {copy}.")


def main(args: argparse.Namespace) -> None:
    site = options.site(args)
    overwriting.refuse_inputs(args.out, [*args.surveys, *overwriting.files_named_by(site)])
    overwriting.refuse_loss(args, "site file", overwriting.is_site_file)
    surveys = [load_survey(site, path, needs_places=True) for path in args.surveys]
    used = np.isin(site.anchor_ids, options.ignored_anchors(args, site), invert=True)
    surveys = [survey.take(used[survey.reports.anchor]) for survey in surveys]
    fits = calibrate(site, window_means(site, stretches_of(surveys)))
    if all(fit.spot_count < MIN_SPOTS for fit in fits):
        raise UserError(f"the survey covers too few places. Record at {MIN_SPOTS} or more that are a metre apart.")

    document = read_document(args.site)
    width = max(map(len, ["anchor", *site.anchor_ids]))
    print("anchor".ljust(width), *FITTED_KEYS, sep="  ")
    for table, entered, fit in zip(document["anchor"], site.anchors, fits):
        for key in FITTED_KEYS:
            if getattr(fit.anchor, key) != getattr(entered, key):
                table[key] = round(getattr(fit.anchor, key), 2 if key == "path_loss_exponent" else 1) + 0.0
        print(entered.id.ljust(width), *(str(table.get(key, "")).rjust(len(key)) for key in FITTED_KEYS), sep="  ")
    if args.out.resolve().parent != args.site.resolve().parent:
        make_paths_absolute(document, args.site)
    calibrated = tomlkit.dumps(document).encode()
    if args.out.is_file() and overwriting.is_site_file(args.out) and args.out.read_bytes() != calibrated:
        _keep_copy(args.out)
    with replacing(args.out, copy_of=args.site) as file:
        file.write(calibrated)

    for fit in fits:
        if fit.finding and fit.anchor.id not in args.ignore_anchor:
            print(f'Anchor "{fit.anchor.id}" {fit.finding}.')
    before_m, after_m = (
        join_scores(score(each, None, survey) for survey in surveys).error_m.mean()
        for each in (site, load_site(args.out))
    )
    print(
        f"Wrote {args.out}. The mean error of geometry on these surveys goes from {before_m:.2f} m to {after_m:.2f} m."
    )
