"""From surveys to a model file: train, validate on held-out stretches, and then train on those too."""

from pathlib import Path
from typing import Callable, Dict, NamedTuple, Sequence, Type

from blepos_edge.data.recording import Recording
from blepos_edge.inference.model import Card, parse_model
from blepos_edge.site import Site
from blepos_edge.survey.evaluate import Scores, score
from blepos_edge.survey.heights import all_at_height, carried_at, usual_height_m
from blepos_edge.survey.stretches import hold_out, side_by_side
from blepos_edge.training.autoencoder import AutoencoderTrainer
from blepos_edge.training.cnn_attention import CnnAttentionTrainer
from blepos_edge.training.export import export
from blepos_edge.training.fusion import FusionTrainer
from blepos_edge.training.trainer import Trainer

TRAINERS: Dict[str, Type[Trainer]] = {
    trainer.method: trainer for trainer in (FusionTrainer, CnnAttentionTrainer, AutoencoderTrainer)
}


class Outcome(NamedTuple):
    onnx_bytes: bytes
    held_out: Scores  # of the network before it saw those stretches
    held_out_by_geometry: Scores


def model_bytes(trainer: Trainer, validation_error_m: float = 0.0) -> bytes:
    card = Card(
        method=trainer.method,
        validation_error_m=validation_error_m,
        anchors=list(trainer.site.anchors),
        settings=trainer.settings,
        tag_height_m=trainer.site.tag_height_m,
        fitted=list(trainer.calibration.anchors),
    )
    return export(trainer.network, trainer.input_size, card)


def train(site: Site, surveys: Sequence[Recording], make_trainer: Callable[[Site], Trainer]) -> Outcome:
    """The network learns at one height, the survey's usual one. Tags at others are brought to it, as in service."""
    site = site._replace(positioning=site.positioning._replace(backend="onnxruntime"))
    height_m = usual_height_m(site, surveys)
    trainer = make_trainer(all_at_height(site, height_m))
    training, validation, everything = hold_out(site, surveys)
    trainer.fit([carried_at(site, part, height_m) for part in training])

    draft = parse_model(Path("the new model"), model_bytes(trainer))
    validation_site, held_out = side_by_side(site, validation)
    by_model, by_geometry = (score(validation_site, model, held_out) for model in (draft, None))
    trainer.learn_errors(by_model)

    trainer.fit([carried_at(site, part, height_m) for part in everything])
    return Outcome(model_bytes(trainer, float(by_model.error_m.mean())), by_model, by_geometry)
