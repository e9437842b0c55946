"""What the reruns of the papers share: their arguments, their workers, and their tables and plots."""

import argparse
import csv
import logging
import multiprocessing
import os
import sys
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each worker has one core
os.environ["TQDM_DISABLE"] = "1"
sys.path.append(str(Path(__file__).resolve().parent.parent))
logging.disable(logging.WARNING)

from harness import SITES, describe_machine  # noqa: E402

from blepos_edge.base.errors import UserError  # noqa: E402
from blepos_edge.cli import options  # noqa: E402
from blepos_edge.config.load import load_site  # noqa: E402
from blepos_edge.data.recording import Recording  # noqa: E402
from blepos_edge.site import Site  # noqa: E402
from blepos_edge.survey.load import load_survey  # noqa: E402

Row = Dict[str, Any]


def parse_arguments(description: Optional[str], out: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="shorter training and fewer points")
    parser.add_argument(
        "--effort",
        type=options.within(0.001, 100),
        metavar="X",
        help="the length of each training, against `blepos train`",
    )
    parser.add_argument("--out", type=Path, default=Path("results", out), metavar="DIR", help="(default: %(default)s)")
    parser.add_argument(
        "--site", type=Path, metavar="FILE", help="your own site file, instead of the public recordings"
    )
    parser.add_argument("--surveys", type=Path, nargs="+", metavar="FILE", help="its surveys to train on")
    parser.add_argument(
        "--tests",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="its held-out runs (default: stretches of the surveys)",
    )
    args = parser.parse_args()
    options.need_extra("train,plot", "torch", "matplotlib")
    if bool(args.site) != bool(args.surveys):
        raise UserError("--site and --surveys go together.")
    return args


def load_data(
    args: argparse.Namespace, public: str, training: str, tests: str
) -> Tuple[Site, List[Recording], List[Recording]]:
    """The user's site with its surveys and held-out runs, or else a public one with the files that match."""
    from blepos_edge.survey.stretches import hold_out

    folder = SITES / public
    if not args.site and not folder.is_dir():
        raise UserError(f"the public recordings are not in {folder}. Set BLEPOS_SITES, or give --site and --surveys.")
    site = load_site(args.site or folder / "site.toml")
    paths = (args.surveys, args.tests) if args.site else (sorted(folder.glob(training)), sorted(folder.glob(tests)))
    surveys, held_out = ([load_survey(site, path) for path in group] for group in paths)
    return (site, surveys, held_out) if held_out else (site, *hold_out(site, surveys)[:2])


_jobs: List[Callable[[], List[Row]]] = []


def _run_job(index: int) -> List[Row]:
    return _jobs[index]()


def run_jobs(jobs: Sequence[Callable[[], List[Row]]]) -> List[Row]:
    """The rows of all the jobs, in their order. The workers are forked, so that they share the data."""
    _jobs[:], rows = jobs, []
    with multiprocessing.get_context("fork").Pool(min(os.cpu_count() or 1, 8)) as pool:
        for done, found in enumerate(pool.imap(_run_job, range(len(jobs))), 1):
            print(f"\r{done} of {len(jobs)} experiments", end="\n" * (done == len(jobs)), file=sys.stderr, flush=True)
            rows += found
    return rows


def write_tables(folder: Path, titles: Dict[str, str], rows: List[Row]) -> None:
    """Print each table, and write it as CSV and into tables.md. A row's key `table` says where it belongs."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = [describe_machine()]
    for table, title in titles.items():
        own = [row for row in rows if row["table"] == table]
        columns = list(dict.fromkeys(key for row in own for key in row if key != "table"))
        cells = [columns] + [[_cell(row.get(column, "")) for column in columns] for row in own]
        with (folder / f"{table}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(cells)
        widths = [max(map(len, column)) for column in zip(*cells)]
        cells.insert(1, ["-" * width for width in widths])
        lines += ["", f"## {title}", "", *("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)]
    (folder / "tables.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print("\n".join(lines), f"\nThe tables and plots are in {folder}.", sep="\n")


def _cell(value: Any) -> str:
    return f"{value:.3f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)


def plot_table(folder: Path, table: str, title: str, rows: List[Row], x: str, y: str, series: Sequence[str]) -> None:
    """One line for each combination of the `series` columns; or bars, if x is text."""
    from matplotlib.figure import Figure

    from blepos_edge.survey.plots import save

    lines: Dict[str, List[Row]] = {}
    for row in rows:
        if row["table"] == table:
            lines.setdefault(", ".join(str(row[key]) for key in series), []).append(row)
    figure = Figure(figsize=(8, 4.5))
    axes = figure.subplots()
    labels = list(dict.fromkeys(row[x] for own in lines.values() for row in own))
    for number, (name, own) in enumerate(lines.items()):
        if isinstance(labels[0], str):
            places = [labels.index(row[x]) + 0.8 * (number + 0.5) / len(lines) - 0.4 for row in own]
            axes.barh(places, [row[y] for row in own], 0.8 / len(lines), label=name)
            axes.set(yticks=range(len(labels)), yticklabels=labels, xlabel=y, ylim=(len(labels) - 0.5, -0.5))
        else:
            axes.plot([row[x] for row in own], [row[y] for row in own], "o-", label=name)
            axes.set(xlabel=x, ylabel=y)
    axes.set_title(title)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    save(figure, folder / f"{table}.png")
