"""Learn from surveys how the anchors hang and how the building sounds, and write a site file with what helps.

It is judged at places that were held out. If nothing helps there, nothing is written, and the status is 1.

example: blepos calibrate site.toml survey.csv --out calibrated.toml
"""

import argparse
from pathlib import Path

from blepos_edge.base.files import free_name_beside, refuse_non_file, replacing
from blepos_edge.cli import options, overwriting
from blepos_edge.cli.evaluate import print_table
from blepos_edge.site import Site
from blepos_edge.site.layout import RADIO_KEYS
from blepos_edge.survey.improve import improve
from blepos_edge.survey.load import load_survey
from blepos_edge.survey.site_writer import ANCHOR_KEYS, write_site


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


def _print_changes(entered: Site, improved: Site) -> None:
    pairs = [(old, new) for old, new in zip(entered.anchors, improved.anchors) if new != old]
    keys = [key for key in ANCHOR_KEYS if any(getattr(new, key) != getattr(old, key) for old, new in pairs)]
    width = max(map(len, ["anchor", *entered.anchor_ids]))
    print("anchor".ljust(width), *keys, sep="  ")
    for _, anchor in pairs:
        cells = ("" if getattr(anchor, key) is None else str(getattr(anchor, key)) for key in keys)
        print(anchor.id.ljust(width), *(cell.rjust(len(key)) for cell, key in zip(cells, keys)), sep="  ")
    for key in RADIO_KEYS:
        if getattr(improved, key) != getattr(entered, key):
            print(f"{key} goes from {getattr(entered, key):g} to {getattr(improved, key):g}.")


def main(args: argparse.Namespace) -> int:
    site = options.site(args)
    refuse_non_file(args.out)
    overwriting.refuse_inputs(args.out, [*args.surveys, *overwriting.files_named_by(site)])
    overwriting.refuse_loss(args, "site file", overwriting.is_site_file)
    surveys = [load_survey(site, path) for path in args.surveys]
    ignored = options.ignored_anchors(args, site)
    improvement = improve(site, surveys, ignored)

    if improvement.gained:
        _print_changes(site, improvement.site)
    for finding in improvement.findings:
        print(finding)
    rows = [{"held out": "before", **improvement.before}, {"held out": "after", **improvement.after}]
    print_table(rows if improvement.gained else rows[:1], "held out")
    if not improvement.gained:
        print("No change helped beyond doubt where the survey was held out, so nothing was written.")
        return 1
    if args.out.is_file() and overwriting.is_site_file(args.out):
        _keep_copy(args.out)
    map_path = write_site(site, improvement.site, args.out)
    print(f"Kept: {'; '.join(improvement.kept)}.")
    print(
        f"Wrote {args.out}." + (f" It needs {map_path.name} beside it, so copy the two together." if map_path else "")
    )
    return 0
