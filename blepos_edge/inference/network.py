"""A model's network in service: on the GPU where that works, and otherwise on the CPU."""

import contextlib
import logging
import os
from pathlib import Path
from typing import Optional

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.inference.builder import EngineError
from blepos_edge.inference.gpu import TensorRtBackend
from blepos_edge.inference.model import Model

log = logging.getLogger(__name__)

SERVICE_CACHE_DIR = "/var/cache/blepos-edge"
_NEEDS = "That needs an NVIDIA GPU, TensorRT and PyCUDA, and a user in the group video. "


def engine_cache_dir() -> Path:
    """Where engines are kept: the service's cache for those who may write to it, so that they share their engines."""
    own = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "blepos-edge")
    usual = SERVICE_CACHE_DIR if os.access(SERVICE_CACHE_DIR, os.W_OK) else own
    return Path(os.environ.get("BLEPOS_CACHE_DIR") or usual) / "engines"


class Network:
    """`backend` and `reason` say which back end is in use, and why. `choice` is the site file's `backend`."""

    def __init__(self, model: Model, choice: str = "auto") -> None:
        self._cpu = model.cpu
        self.gpu: Optional[TensorRtBackend] = None
        self.reason = "the site file asks for it"
        if choice != "onnxruntime":
            try:
                self.gpu = TensorRtBackend(model, engine_cache_dir())
                self.reason = self.gpu.description
            except Exception as error:  # PyCUDA's errors cannot be named before it has been imported
                self.reason = str(error) or type(error).__name__
                if isinstance(error, ImportError) and error.name == "pycuda":
                    self.reason = "PyCUDA is not installed"
                if choice == "tensorrt":
                    needs = "" if isinstance(error, EngineError) else _NEEDS
                    raise UserError(
                        f"{model.path}: cannot run it on TensorRT: {self.reason}. {needs}"
                        'With backend = "auto" it runs on the CPU instead.'
                    ) from error
                if not isinstance(error, ImportError):
                    log.warning("TensorRT is installed but cannot be used: %s", self.reason)

    @property
    def backend(self) -> str:
        return (self.gpu or self._cpu).name

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """The network's outputs. A GPU that fails is given up for good; a failure on the CPU is raised."""
        if self.gpu:
            try:
                return _finite(self.gpu.run(inputs))
            except Exception as error:  # whatever the GPU does, positions must go on
                self.reason = f"TensorRT failed: {error}"
                log.error("%s; carrying on with ONNX Runtime on the CPU", self.reason)
                self.close()
        return _finite(self._cpu.run(inputs))

    def close(self) -> None:
        gpu, self.gpu = self.gpu, None
        if gpu:
            with contextlib.suppress(Exception):  # after a fault, CUDA refuses even to free its memory
                gpu.close()


def _finite(outputs: np.ndarray) -> np.ndarray:
    if not np.isfinite(outputs).all():
        raise EngineError("the network gave numbers that are not finite")
    return outputs
