"""Have the running daemon take up its changed site file, and wait until it has. `systemctl reload` runs this.

If the file has a mistake, the daemon goes on as before, and the exit status is 2.

example: blepos reload site.toml
"""

import argparse
from pathlib import Path

from blepos_edge.base.errors import UserError
from blepos_edge.daemon.reload_request import ask_for_reload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("site", type=Path, metavar="SITE", help="the site file that the daemon runs with")


def main(args: argparse.Namespace) -> None:
    problem = ask_for_reload(args.site)
    if problem:
        raise UserError(f"not reloaded, and going on as before: {problem}")
    print(f"Reloaded {args.site}.")
