"""The TensorRT back end: engines built on the device, cached, checked, and run through PyCUDA.

A CUDA context belongs to a thread, so one thread must make, use and close a backend.
"""

import contextlib
import hashlib
import logging
import re
from pathlib import Path
from typing import Any, Callable, Dict, List

import numpy as np

from blepos_edge.errors import UserError
from blepos_edge.files import replacing
from blepos_edge.inference import trt_api
from blepos_edge.inference.model import Model

log = logging.getLogger(__name__)

# One engine for each. Engines with a dynamic batch have been seen to give wrong numbers and report success.
BATCH_SIZES = (8, 64, 512)
TOLERANCE = 0.01  # of an output, or absolute below 1; outputs are metres or logarithms


class EngineError(Exception):
    """TensorRT could not build, load or run an engine, or the engine gave wrong numbers."""


def build_engine(trt: Any, logger: Any, model: Model, batch_size: int) -> bytes:
    """The serialised engine for one fixed batch size."""
    builder = trt.Builder(logger)
    network = trt_api.create_network(trt, builder)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model.onnx_bytes):
        reasons = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise EngineError(f"TensorRT cannot read the model: {reasons}")
    network.get_input(0).shape = (batch_size, model.cpu.input_size)
    engine = builder.build_serialized_network(network, trt_api.create_config(trt, builder))
    if engine is None:
        raise EngineError(f"TensorRT could not build the engine for batches of {batch_size}")
    return bytes(engine)


class TensorRtBackend:
    name = "tensorrt"

    def __init__(self, model: Model, cache_dir: Path) -> None:
        import pycuda.driver as cuda

        cuda.init()  # first, because TensorRT takes 100 MB to import, even where there is no GPU
        self._trt = trt_api.import_tensorrt()
        self._cuda, self._model = cuda, model
        self._owned: List[Any] = []  # TensorRT's objects, each of which must outlive those after it
        self._launchers: Dict[int, Callable[[int], bool]] = {}
        self.engine_paths: Dict[int, Path] = {}
        self.errors: Dict[int, float] = {}  # each engine's largest difference from ONNX Runtime
        device = cuda.Device(0)
        self.description = f"TensorRT {self._trt.__version__} on {device.name()}"
        with contextlib.ExitStack() as cleanup:
            context = device.retain_primary_context()
            context.push()
            cleanup.callback(context.pop)  # a context left pushed aborts the process at exit
            self._stream = cuda.Stream()
            self._host = [
                cuda.pagelocked_zeros((BATCH_SIZES[-1], size), np.float32)
                for size in (model.cpu.input_size, model.cpu.output_size)
            ]
            self._device = [cuda.mem_alloc(array.nbytes) for array in self._host]
            cleanup.callback(self._free)
            self._logger = self._trt.Logger(self._trt.Logger.ERROR)
            self._owned.append(self._trt.Runtime(self._logger))
            for batch_size in BATCH_SIZES:
                self._prepare(batch_size, cache_dir)
            self.close = cleanup.pop_all().close

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """float32 (batch, input_size) to float32 (batch, output_size). A batch is padded to the next engine's."""
        most = BATCH_SIZES[-1]
        return np.concatenate([self._run_one(inputs[start : start + most]) for start in range(0, len(inputs), most)])

    def _run_one(self, inputs: np.ndarray) -> np.ndarray:
        batch_size = next(size for size in BATCH_SIZES if size >= len(inputs))
        host_in, host_out = (array[:batch_size] for array in self._host)
        host_in[: len(inputs)] = inputs
        self._cuda.memcpy_htod_async(self._device[0], host_in, self._stream)
        if not self._launchers[batch_size](self._stream.handle):
            raise EngineError(f"the engine for batches of {batch_size} failed to run")
        self._cuda.memcpy_dtoh_async(host_out, self._device[1], self._stream)
        self._stream.synchronize()
        return host_out[: len(inputs)].copy()

    def _prepare(self, batch_size: int, cache_dir: Path) -> None:
        """Put a checked engine into service, from the cache or else newly built."""
        device = re.sub(r"[^a-z0-9.]+", "-", self.description.lower())
        digest = hashlib.sha256(self._model.onnx_bytes).hexdigest()[:16]
        path = self.engine_paths[batch_size] = cache_dir / f"{digest}-{device}-fp32-batch{batch_size}.engine"
        try:
            return self._load(batch_size, path.read_bytes())
        except (OSError, EngineError) as error:
            why = "it is not in the cache" if isinstance(error, FileNotFoundError) else error
            log.info("building the engine for batches of %d, which may take minutes: %s", batch_size, why)
        serialised = build_engine(self._trt, self._logger, self._model, batch_size)
        self._load(batch_size, serialised)
        try:
            cache_dir.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(serialised)
        except (OSError, UserError) as error:
            log.warning("the engine is not cached, and will be built again at the next start: %s", error)

    def _load(self, batch_size: int, serialised: bytes) -> None:
        engine = self._owned[0].deserialize_cuda_engine(serialised)
        context = None if engine is None else engine.create_execution_context()
        if context is None:
            raise EngineError(f"TensorRT could not load the engine for batches of {batch_size}")
        self._owned += [engine, context]
        self._launchers[batch_size] = trt_api.bind(self._trt, engine, context, *map(int, self._device))
        probe = np.random.default_rng(0).standard_normal((batch_size, self._model.cpu.input_size)).astype(np.float32)
        reference = self._model.cpu.run(probe)
        error = self.errors[batch_size] = float(
            np.max(abs(self._run_one(probe) - reference) / np.maximum(abs(reference), 1))
        )
        if not error <= TOLERANCE:
            raise EngineError(f"the engine for batches of {batch_size} differs from ONNX Runtime by {error:.3g}")

    def _free(self) -> None:
        self._launchers.clear()
        while self._owned:
            self._owned.pop()
        for buffer in self._device:
            buffer.free()
        del self._stream, self._host
