"""Pictures of a site and of errors on it. They need matplotlib, which the `plot` extra brings."""

from pathlib import Path
from typing import Any, Dict

import numpy as np
from matplotlib.figure import Figure

from blepos_edge.base.errors import UserError
from blepos_edge.base.files import replacing
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid
from blepos_edge.survey.evaluate import Scores

FORMATS = ("png", "svg", "pdf")


def check_name(path: Path) -> None:
    if path.suffix.lower()[1:] not in FORMATS:
        raise UserError(f"{path}: the name of a plot must end in one of {', '.join(FORMATS)}.")


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix.lower()[1:], dpi=130, bbox_inches="tight")


def draw_site(axes: Any, site: Site) -> None:
    axes.fill(*site.outline_m.T, fill=False, edgecolor="black", linewidth=1.5)
    for anchor in site.anchors:
        axes.plot(
            *anchor.position_m[:2], marker="^", color="black", markeredgecolor="white", markersize=9, clip_on=False
        )
        axes.annotate(anchor.id, anchor.position_m[:2], xytext=(5, 5), textcoords="offset points", fontsize=8)
    axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")


def plot_errors(site: Site, method: str, scores: Dict[str, Scores], path: Path) -> None:
    """The tracks beside the truth, and the distribution of the error, with a colour for each named recording."""
    figure = Figure(figsize=(13, 5))
    floor, curve = figure.subplots(1, 2, gridspec_kw={"width_ratios": [3, 2]})
    for name, part in scores.items():
        label = f"{name}: mean {part.error_m.mean():.2f} m".replace("$", r"\$")
        (line,) = curve.plot(np.sort(part.error_m), np.linspace(0, 100, len(part.error_m)), label=" " + label)
        floor.plot(*part.place_m.T, ".", color=line.get_color(), markersize=2.5, alpha=0.5, rasterized=True)
        floor.plot(*part.truth_m.T, ".", color="black", markersize=2, zorder=3, rasterized=True)
    draw_site(floor, site)
    floor.set_title(f"{site.name}: positions by {method}, and the truth in black")
    curve.set(
        title="Distribution of the error", xlabel="error (m)", ylabel="positions within it (%)", xlim=0, ylim=(0, 100)
    )
    curve.grid(alpha=0.3)
    curve.legend(loc="lower right", fontsize=8)
    save(figure, path)


def plot_error_map(site: Site, title: str, scores: Scores, grid: Grid, path: Path) -> None:
    """The mean error by the cell in which the tag truly was."""
    cells, count = grid.cells(scores.truth_m), grid.shape[0] * grid.shape[1]
    means_m = np.ma.divide(np.bincount(cells, scores.error_m, count), np.bincount(cells, minlength=count))
    x_m, y_m = grid.centres_m().T.reshape(2, *grid.shape)
    figure = Figure(figsize=(9, 6))
    axes = figure.subplots()
    mesh = axes.pcolormesh(x_m, y_m, means_m.reshape(grid.shape), vmin=0, cmap="YlOrRd", shading="nearest")
    draw_site(axes, site)
    axes.set_title(title, pad=20)
    figure.colorbar(mesh, ax=axes, label="mean error (m)", shrink=0.8, pad=0.08)
    save(figure, path)
