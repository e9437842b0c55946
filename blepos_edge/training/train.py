"""From surveys to a model file, with a judgement of it on what was held out."""

from pathlib import Path
from typing import Any, Callable, Dict, NamedTuple, Sequence, Type

import numpy as np

from blepos_edge.data.recording import Recording
from blepos_edge.inference.model import Building, Card, Model, parse_model
from blepos_edge.positioning.methods.fusion import Fusion
from blepos_edge.site import Site
from blepos_edge.survey.evaluate import join_scores, score
from blepos_edge.survey.heights import all_at_height, carried_at, usual_height_m
from blepos_edge.survey.improve import Calibrator, Improvement
from blepos_edge.survey.lessons import Lessons, with_likeliest_places
from blepos_edge.survey.stretches import hold_out, side_by_side
from blepos_edge.training.autoencoder import AutoencoderTrainer
from blepos_edge.training.cnn_attention import CnnAttentionTrainer
from blepos_edge.training.export import export
from blepos_edge.training.fusion import FusionTrainer
from blepos_edge.training.leaning import LeaningSearch
from blepos_edge.training.trainer import Trainer

TRAINERS: Dict[str, Type[Trainer]] = {
    trainer.method: trainer for trainer in (FusionTrainer, CnnAttentionTrainer, AutoencoderTrainer)
}


DRAFT_EFFORT = 0.1  # Tuned (benchmarks/calibration.py): of a network that only serves to judge one fold.

MakeTrainer = Callable[[Site], Trainer]


class Outcome(NamedTuple):
    onnx_bytes: bytes
    held_out: Dict[str, Any]  # as from `Scores.summary`, of networks that had not seen those parts
    held_out_by_geometry: Dict[str, Any]
    calibration: Improvement  # which the model carries
    lean: float  # geometry's least share of each fix


class _Training:
    """The network learns at one height, the survey's usual one. Tags at others are brought to it, as in service."""

    def __init__(self, site: Site, surveys: Sequence[Recording], make_trainer: MakeTrainer) -> None:
        self._site = site = site._replace(positioning=site.positioning._replace(backend="onnxruntime"))
        self._surveys = surveys
        self._height_m = usual_height_m(site, surveys)
        self.new_trainer = lambda: make_trainer(all_at_height(site, self._height_m))
        self._calibrator = Calibrator(site, surveys)
        self._improvement = self._calibrator.improve()

    def judged_by_time(self, trainer: Trainer) -> Outcome:
        """As the papers do: validate on stretches that were held out, and then train on those too."""
        training, validation, everything = hold_out(self._site, self._surveys)
        self._fit(trainer, training)
        draft = self._draft(trainer, self._improvement.site)
        validation_site, held_out = side_by_side(self._site, validation)
        by_model, by_geometry = (score(validation_site, model, held_out) for model in (draft, None))
        trainer.learn_errors(by_model)
        self._fit(trainer, everything)
        return self._outcome(trainer, by_model.summary(), by_geometry.summary())

    def judged_by_place(self, trainer: Trainer) -> Outcome:
        """Train a draft without each fold, to find how far the network should lean on geometry."""
        calibrator, validation = self._calibrator, self._calibrator.validation
        validation.need_splits()
        drafts = [self._without(*fold) for fold in zip(validation.folds, calibrator.lessons_without_fold)]
        leaning = LeaningSearch(self._site, validation, drafts).best()

        survey = with_likeliest_places(validation.joined, calibrator.looks, calibrator.lessons)
        self._fit(trainer, validation.stretches_of(survey))
        trainer.settings.update(leaning.settings)
        if validation.splits[0].by_place:
            trainer.learn_errors(join_scores(leaning.trial.scores[0]))
        return self._outcome(trainer, leaning.trial.summary(), self._improvement.after)

    def _without(self, held: np.ndarray, lessons: Lessons) -> Model:
        """A briefly trained model that knows nothing of the held-out reports."""
        validation, looks = self._calibrator.validation, self._calibrator.looks
        survey = with_likeliest_places(validation.joined, looks.take(~held[looks.report]), lessons)
        trainer = self.new_trainer()
        trainer.effort = DRAFT_EFFORT * np.sqrt(trainer.effort)  # too brief a draft would misjudge the network
        self._fit(trainer, validation.stretches_of(survey.take(~held)))
        return self._draft(trainer, lessons.applied(frozenset(self._improvement.kept)))

    def _fit(self, trainer: Trainer, parts: Sequence[Recording]) -> None:
        trainer.fit([carried_at(self._site, part, self._height_m) for part in parts if part.has_place.any()])

    def _model_bytes(self, trainer: Trainer, calibrated: Site, validation_error_m: float = 0.0) -> bytes:
        card = Card(
            method=trainer.method,
            validation_error_m=validation_error_m,
            anchors=list(self._site.anchors),
            settings=trainer.settings,
            tag_height_m=self._height_m,
            fitted=list(calibrated.anchors),
            floors=self._site.floor_names if len(self._site.floors) > 1 else None,
            building=Building.learnt(self._site, calibrated),
        )
        return export(trainer.network, trainer.input_size, card)

    def _draft(self, trainer: Trainer, calibrated: Site) -> Model:
        return parse_model(Path("the new model"), self._model_bytes(trainer, calibrated))

    def _outcome(self, trainer: Trainer, held_out: Dict[str, Any], by_geometry: Dict[str, Any]) -> Outcome:
        onnx_bytes = self._model_bytes(trainer, self._improvement.site, held_out.get("mean_m", 0.0))
        return Outcome(onnx_bytes, held_out, by_geometry, self._improvement, trainer.settings.get("lean", 0.0))


def train(site: Site, surveys: Sequence[Recording], make_trainer: MakeTrainer) -> Outcome:
    training = _Training(site, surveys, make_trainer)
    trainer = training.new_trainer()
    return training.judged_by_place(trainer) if trainer.method == Fusion.name else training.judged_by_time(trainer)
