"""How far `fusion` should lean on `geometry`: as far as it fails to beat it at places that were held out."""

from typing import Any, Dict, NamedTuple, Sequence

from blepos_edge.inference.model import Model
from blepos_edge.site import Site
from blepos_edge.survey.validation import Trial, Validation

# These are tuned with benchmarks/calibration.py.
LEANS = (0.0, 0.25, 0.5, 0.75, 1.0)  # geometry's least share of a fix
NARROW_LEAN = 0.5  # The least after a survey of a few places, which cannot vouch for more.
TOLERANCE = 0.02  # Of the error. The network gains most on surveyed ground, which held-out places cannot show.
CONFIDENCE = 0.9


class Leaning(NamedTuple):
    lean: float
    knows_zones: bool
    trial: Trial

    @property
    def settings(self) -> Dict[str, Any]:
        return {"lean": self.lean, "knows_zones": self.knows_zones}


class LeaningSearch:
    """drafts: for each fold, a model that was made without it."""

    def __init__(self, site: Site, validation: Validation, drafts: Sequence[Model]) -> None:
        self._site = site
        self._validation = validation
        self._drafts = drafts
        self._geometry = self._try_out(1.0, False)

    def best(self) -> Leaning:
        return self._by_error() if self._validation.splits[0].by_place else self._by_zone()

    def _by_error(self) -> Leaning:
        """The least lean that is about as good as any; and the zones from the network's place, unless they suffer."""
        least = 0.0 if self._validation.is_wide else NARROW_LEAN
        options = [self._try_out(lean, False) for lean in LEANS[:-1] if lean >= least] + [self._geometry]
        errors_m = [option.trial.place_error_m() for option in options]
        enough_m = min(errors_m) * (1 + TOLERANCE)
        chosen = next(option for option, error_m in zip(options, errors_m) if error_m <= enough_m)
        if chosen is self._geometry:
            return chosen
        if not self._site.zones:
            return chosen._replace(knows_zones=True)
        knowing = self._try_out(chosen.lean, True)
        return max(knowing, chosen, key=lambda option: option.trial.summary().get("right_zone", 0.0))

    def _by_zone(self) -> Leaning:
        """Nothing vouches for the network's places, so it must name the zones better beyond doubt."""
        options = [self._geometry] + [self._try_out(lean, True) for lean in LEANS[:-1]]
        return max(options, key=lambda each: self._validation.sure_gain(self._geometry.trial, each.trial, CONFIDENCE))

    def _try_out(self, lean: float, knows_zones: bool) -> Leaning:
        for draft in self._drafts:
            draft.card.settings.update(lean=lean, knows_zones=knows_zones)
        return Leaning(lean, knows_zones, self._validation.try_out(lambda fold: (self._site, self._drafts[fold])))
