"""Calibration: learning all that a survey can teach, and keeping what helps at places that were held out."""

from typing import Any, Dict, Iterator, List, NamedTuple, Sequence

from blepos_edge.data.recording import Recording
from blepos_edge.site import Site
from blepos_edge.survey.lessons import (
    ANGLE_NOISE,
    EVERY_LESSON,
    PATH_LOSS,
    RSSI_NOISE,
    SHADOWING,
    SLANTS,
    WRONG_TURNS,
    Choice,
    Learner,
    Lessons,
)
from blepos_edge.survey.looks import look_at
from blepos_edge.survey.stretches import without_anchors
from blepos_edge.survey.validation import Trial, Validation

# Of each step's options, the one with the surest gain is added to what has been kept so far, if any has one. With each
# step goes the confidence that it needs. A wrong entry shows in the angles themselves, so it needs less.
STEPS = (
    (0.7, [{WRONG_TURNS}]),
    (0.975, [{WRONG_TURNS, SLANTS}, {WRONG_TURNS, SLANTS, ANGLE_NOISE}]),
    (0.975, [{PATH_LOSS, *more} for more in ((), (RSSI_NOISE,), (SHADOWING,), (SHADOWING, RSSI_NOISE))]),
)


class Improvement(NamedTuple):
    site: Site  # with what was kept
    kept: List[str]  # the lessons, by name
    before: Dict[str, Any]  # as from `Scores.summary`, of the held-out parts
    after: Dict[str, Any]
    findings: List[str]  # mistakes in the site file, and faults

    @property
    def gained(self) -> bool:
        return bool(self.kept)


class Calibrator:
    def __init__(self, site: Site, surveys: Sequence[Recording]) -> None:
        self.validation = Validation(site, surveys)
        self.looks = look_at(site, self.validation.pieces)
        learner = Learner(site, self.looks)
        self.lessons = learner.learn()
        self.lessons_without_fold = [learner.learn(~held[self.looks.report]) for held in self.validation.folds]

    def improve(self) -> Improvement:
        kept: Choice = frozenset()
        before = best = self._try_out(kept)
        step_count = len(STEPS) if self.validation.is_wide else 1 if self.validation.splits else 0
        for confidence, options in STEPS[:step_count]:
            choices = {self._values(kept | option): kept | option for option in options[::-1]}
            choices.pop(self._values(kept), None)
            trials = [(choice, self._try_out(choice)) for choice in choices.values()]
            gains = [self.validation.sure_gain(best, trial, confidence) for _, trial in trials]
            if any(gains):
                kept, best = trials[gains.index(max(gains))]
        effective = [name for name in EVERY_LESSON if self._values(kept) != self._values(kept - {name})]
        findings = list(_findings(self.lessons))
        return Improvement(self.lessons.applied(kept), effective, before.summary(), best.summary(), findings)

    def _try_out(self, chosen: Choice) -> Trial:
        return self.validation.try_out(lambda fold: (self.lessons_without_fold[fold].applied(chosen), None))

    def _values(self, chosen: Choice) -> tuple:
        """The same for two choices that make the same site."""
        site = self.lessons.applied(chosen)
        return site.anchors, site.wall_loss_db, site.floor_loss_db, site.shadowing is self.lessons.entered.shadowing


def improve(site: Site, surveys: Sequence[Recording], ignored: Sequence[str] = ()) -> Improvement:
    """Raises UserError for a survey that is too small.

    ignored: anchors that have moved or turned since the surveys. They are left as they were.
    """
    calibrator = Calibrator(*without_anchors(site, surveys, ignored))
    calibrator.validation.need_splits()
    found = calibrator.improve()
    fitted = {anchor.id: anchor for anchor in found.site.anchors}
    anchors = tuple(fitted.get(anchor.id, anchor) for anchor in site.anchors)
    return found._replace(site=found.site._replace(anchors=anchors))


def _findings(lessons: Lessons) -> Iterator[str]:
    for fit in lessons.orientations:
        if fit.finding:
            yield f'Anchor "{fit.anchor.id}" {fit.finding}.'
