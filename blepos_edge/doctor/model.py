"""The check of a site's model, and of the GPU."""

import contextlib
from pathlib import Path
from typing import Iterator, Optional

from blepos_edge.base.errors import UserError
from blepos_edge.data.health import FAIL, NOTE, OK, Finding
from blepos_edge.inference.gpu import TensorRtBackend
from blepos_edge.inference.model import load_model
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.site import Site


def check_model(site: Site, model_path: Optional[Path]) -> Iterator[Finding]:
    if not model_path:
        yield Finding(OK, "model: none, so the method is geometry, which needs no GPU")
        return
    try:
        model = load_model(model_path)
        pipeline = Pipeline(site, model)
    except UserError as error:
        yield Finding(FAIL, f"model {error}")
        return
    with contextlib.closing(pipeline):
        serving = pipeline.health()
        yield Finding(
            OK, f"model {model_path}: {model.card.method}, held-out error {model.card.validation_error_m:.2f} m"
        )
        if serving.backend == TensorRtBackend.name:
            yield Finding(OK, f"GPU: {serving.backend_reason}")
        else:
            remedy = "To use one, install TensorRT and PyCUDA, and add the user to the group video"
            yield Finding(NOTE, f"GPU: not used ({serving.backend_reason}), so the model runs on the CPU. {remedy}")
