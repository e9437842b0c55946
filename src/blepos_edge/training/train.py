"""From surveys to a model file: train, validate on held-out stretches, and then train on those too."""

from pathlib import Path
from typing import Dict, NamedTuple, Sequence, Type

from blepos_edge.evaluation import Scores, score
from blepos_edge.inference.model import Card, parse_model
from blepos_edge.recording import Recording
from blepos_edge.surveys import hold_out, side_by_side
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
    card = Card(trainer.method, validation_error_m, list(trainer.site.anchors), trainer.settings)
    return export(trainer.network, trainer.input_size, card)


def train(trainer: Trainer, surveys: Sequence[Recording]) -> Outcome:
    site = trainer.site._replace(positioning=trainer.site.positioning._replace(backend="onnxruntime"))
    training, validation, everything = hold_out(site, surveys)
    trainer.fit(training)
    draft = parse_model(Path("the new model"), model_bytes(trainer))
    site, held_out = side_by_side(site, validation)
    by_model, by_geometry = (score(site, model, held_out) for model in (draft, None))
    trainer.learn_errors(by_model)
    trainer.fit(everything)
    return Outcome(model_bytes(trainer, float(by_model.error_m.mean())), by_model, by_geometry)
