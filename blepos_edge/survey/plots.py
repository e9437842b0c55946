"""Pictures of a site and of errors on it. They need matplotlib, which the `plot` extra brings."""

from pathlib import Path
from typing import Any, Dict, List

import numpy as np
from matplotlib.figure import Figure

from blepos_edge.base.errors import UserError
from blepos_edge.base.files import replacing
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid
from blepos_edge.survey.evaluate import NAMED, TRUE, Scores, join_scores

FORMATS = ("png", "svg", "pdf")
MOST_LABELS = 40  # of anchors on a floor, or of zones along an axis
PANELS_ACROSS = 3


def check_name(path: Path) -> None:
    if path.suffix.lower()[1:] not in FORMATS:
        raise UserError(f"{path}: the name of a plot must end in one of {', '.join(FORMATS)}.")


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix.lower()[1:], dpi=130, bbox_inches="tight")


def _plain(text: str) -> str:
    """Text that matplotlib will not take for a formula."""
    return text.replace("$", r"\$")


def _panels(count: int) -> List[Any]:
    across = min(count, PANELS_ACROSS)
    down = -(-count // across)
    figure = Figure(figsize=(max(6.5 * across, 9), 5.5 * down), constrained_layout=True)
    return [figure.add_subplot(down, across, number + 1) for number in range(count)]


def draw_floor(axes: Any, site: Site, floor: int) -> None:
    axes.fill(*site.floors[floor].outline_m.T, fill=False, edgecolor="black", linewidth=1.5)
    for wall in site.all_walls:
        if site.floor_of(wall) == floor:
            axes.plot(*wall.line_m.T, color="dimgrey", linewidth=1.2)
    anchors = [anchor for anchor in site.anchors if site.floor_of(anchor) == floor]
    few = len(anchors) <= MOST_LABELS
    for anchor in anchors:
        marker = {"marker": "^", "color": "black", "markeredgecolor": "white", "markersize": 9 if few else 5}
        axes.plot(*anchor.position_m[:2], clip_on=False, **marker)
        if few:
            axes.annotate(anchor.id, anchor.position_m[:2], xytext=(5, 5), textcoords="offset points", fontsize=8)
    axes.update_datalim(site.box_m)
    axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")
    axes.set_title(_plain(site.floors[floor].name or ""), pad=14)


def plot_errors(site: Site, method: str, scores: Dict[str, Scores], path: Path) -> None:
    """Whichever of these have any truth: the tracks on each floor, the distribution of the error, and the zones."""
    placed = {name: part for name, part in scores.items() if len(part.time_s)}
    zones = join_scores(scores.values()).zones
    floors = sorted({floor for part in placed.values() for floor in np.unique(part.true_floor).tolist()})
    panels = _panels(len(floors) + bool(placed) + bool(len(zones)))
    for axes, floor in zip(panels, floors):
        for number, part in enumerate(placed.values()):
            here = part.true_floor == floor
            axes.plot(*part.place_m[here].T, ".", color=f"C{number}", markersize=2.5, alpha=0.5, rasterized=True)
            axes.plot(*part.truth_m[here].T, ".", color="black", markersize=2, zorder=3, rasterized=True)
        draw_floor(axes, site, floor)
    if placed:
        _draw_distribution(panels[len(floors)], placed)
    if len(zones):
        _draw_confusion(panels[-1], site, zones)
    panels[0].figure.suptitle(f"{site.name}: positions by {method}" + ", and the truth in black" * bool(placed))
    save(panels[0].figure, path)


def _draw_distribution(axes: Any, scores: Dict[str, Scores]) -> None:
    for name, part in scores.items():
        label = _plain(f" {name}: mean {part.error_m.mean():.2f} m")
        axes.plot(np.sort(part.error_m), np.linspace(0, 100, len(part.error_m)), label=label)
    axes.set(
        title="Distribution of the error", xlabel="error (m)", ylabel="positions within it (%)", xlim=0, ylim=(0, 100)
    )
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right", fontsize=8)


def _draw_confusion(axes: Any, site: Site, zones: np.ndarray) -> None:
    shown, ranks = np.unique(zones, return_inverse=True)
    ranks = ranks.reshape(zones.shape)
    counts = np.zeros((len(shown), len(shown)))
    np.add.at(counts, (ranks[:, TRUE], ranks[:, NAMED]), 1)
    image = axes.imshow(100 * counts / counts.sum(axis=1, keepdims=True).clip(1), vmin=0, vmax=100, cmap="Blues")
    names = [*map(_plain, site.names.zones), "(none)"]
    ticks = range(len(shown) if len(shown) <= MOST_LABELS else 0)
    labels = [names[shown[tick]] for tick in ticks]
    axes.set(title="Zones", xlabel="named", ylabel="true", xticks=ticks, yticks=ticks, yticklabels=labels)
    axes.set_xticklabels(labels, rotation=90)
    axes.figure.colorbar(image, ax=axes, label="of the true zone's reports (%)", shrink=0.8)


def plot_error_map(site: Site, title: str, scores: Scores, grid: Grid, path: Path) -> None:
    """The mean error by the cell in which the tag truly was, with a panel for each floor."""
    count = len(site.floors) * grid.shape[0] * grid.shape[1]
    cells = scores.true_floor.astype(int) * (count // len(site.floors)) + grid.cells(scores.truth_m)
    means_m = np.ma.divide(np.bincount(cells, scores.error_m, count), np.bincount(cells, minlength=count))
    x_m, y_m = grid.centres_m().T.reshape(2, *grid.shape)
    panels = _panels(len(site.floors))
    for floor, (axes, own_m) in enumerate(zip(panels, means_m.reshape(-1, *grid.shape))):
        mesh = axes.pcolormesh(x_m, y_m, own_m, vmin=0, vmax=means_m.max(), cmap="YlOrRd", shading="nearest")
        draw_floor(axes, site, floor)
    figure = panels[0].figure
    figure.suptitle(title)
    figure.colorbar(mesh, ax=panels, label="mean error (m)", shrink=0.8)
    save(figure, path)
