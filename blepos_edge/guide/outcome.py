"""What is learnt from the survey at its end, in figures and sentences for the page and the terminal."""

import os
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import List, NamedTuple, Optional, Tuple

from blepos_edge.base.files import free_name_beside
from blepos_edge.site import Site
from blepos_edge.survey.improve import Improvement, improve
from blepos_edge.survey.load import load_survey
from blepos_edge.survey.site_writer import write_site

_FIGURES = (  # heading, key, format
    ("Right room", "right_zone", "{:.0%}"),
    ("Right floor", "right_floor", "{:.0%}"),
    ("Mean error", "mean_m", "{:.2f} m"),
    ("95 % within", "p95_m", "{:.2f} m"),
)


class Outcome(NamedTuple):
    written: Optional[str]  # the improved site file; None if nothing was gained
    figures: List[Tuple[str, str, str]]  # a heading, before and after
    findings: List[str]
    advice: str

    def lines(self) -> List[str]:
        rows = [("Held out", "before", "after"), *self.figures]
        return [*(f"{heading:12}{before:>9}{after:>9}" for heading, before, after in rows), *self.findings, self.advice]


def start_learning(site: Site, recording: Path) -> "Future[Improvement]":
    """In a thread that Ctrl-C need not wait for. It writes nothing, so it can be left at any moment."""
    future: "Future[Improvement]" = Future()

    def learn() -> None:
        try:
            future.set_result(improve(site, [load_survey(site, recording)]))
        except Exception as error:  # raised again by `result`
            future.set_exception(error)

    threading.Thread(target=learn, name="learning", daemon=True).start()
    return future


def conclude(site: Site, recording: Path, improvement: Improvement) -> Outcome:
    """Writes the improved site file, if there is a gain."""
    before, after = improvement.before, improvement.after
    figures = [
        (heading, form.format(before[key]), form.format(after[key]))
        for heading, key, form in _FIGURES
        if key in before and key in after
    ]
    if not improvement.gained:
        advice = "The survey did not improve on the site file, so no new one was written. More places may help."
        return Outcome(None, figures, list(improvement.findings), advice)
    out = _improved_path(site, recording)
    map_path = write_site(site, improvement.site, out)
    elsewhere = map_path and map_path.resolve().parent != site.path.resolve().parent
    besides = f", copy {map_path} into the same folder," if elsewhere else ""
    advice = f"Wrote {out}. To use it, copy it over {site.path}{besides} and reload the service."
    return Outcome(str(out), figures, list(improvement.findings), advice)


def _improved_path(site: Site, recording: Path) -> Path:
    """Beside the site file; or beside the recording, for a user who may not write into /etc/blepos."""
    folder = site.path.parent if os.access(str(site.path.parent), os.W_OK) else recording.parent
    return free_name_beside(folder / site.path.name, "improved")
