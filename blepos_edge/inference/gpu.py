"""The TensorRT back end: engines built on the device, cached, checked, and run through PyCUDA.

The CUDA context is current only during a call, so one thread may make a backend and hand it to another.
"""

import atexit
import contextlib
import hashlib
import logging
import os
import re
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.base.files import replacing
from blepos_edge.inference import trt_api
from blepos_edge.inference.builder import EngineError, build_engine
from blepos_edge.inference.model import Model

log = logging.getLogger(__name__)

# One engine for each. Engines with a dynamic batch have been seen to give wrong numbers and report success.
BATCH_SIZES = (8, 64, 512)
TOLERANCE = 0.01  # of an output, or absolute below 1; outputs are metres, logarithms or probabilities


class TensorRtBackend:
    name = "tensorrt"

    def __init__(self, model: Model, cache_dir: Path) -> None:
        import pycuda.driver as cuda

        cuda.init()  # first, because TensorRT takes 100 MB to import, even where there is no GPU
        self._trt = trt_api.import_tensorrt()
        self._cuda, self._model = cuda, model
        self._owned: List[Any] = []  # TensorRT's objects, each of which must outlive those after it
        self._launchers: Dict[int, Callable[[int], bool]] = {}
        self.errors: Dict[int, float] = {}  # each engine's largest difference from ONNX Runtime
        device = cuda.Device(0)
        self.description = f"TensorRT {self._trt.__version__} on {device.name()}"
        self.engine_paths = {size: cache_dir / self._file_name(size) for size in BATCH_SIZES}
        # Missing engines are built first, so that this process holds no CUDA context beside the builder's.
        built = {
            size: self._build(size, "it is not in the cache")
            for size, path in self.engine_paths.items()
            if not os.path.exists(path)
        }
        self._context = device.retain_primary_context()
        with self._current(), contextlib.ExitStack() as cleanup:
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
                if batch_size in built:
                    self._adopt(batch_size, built[batch_size])
                else:
                    self._load_cached(batch_size)
            self._cleanup = cleanup.pop_all()
        atexit.register(self.close)  # TensorRT's objects must be freed in order, and with the context current

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._current():
            self._cleanup.close()

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """float32 (batch, input_size) to float32 (batch, output_size). A batch is padded to the next engine's."""
        most = BATCH_SIZES[-1]
        with self._current():
            batches = [self._run_one(inputs[start : start + most]) for start in range(0, len(inputs), most)]
        return np.concatenate(batches)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        self._context.push()
        try:
            yield
        finally:
            self._context.pop()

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

    def _file_name(self, batch_size: int) -> str:
        device = re.sub(r"[^a-z0-9.]+", "-", self.description.lower())
        digest = hashlib.sha256(self._model.onnx_bytes).hexdigest()[:16]
        return f"{digest}-{device}-fp32-batch{batch_size}.engine"

    def _build(self, batch_size: int, why: str) -> bytes:
        log.info("building the engine for batches of %d, which may take minutes: %s", batch_size, why)
        return build_engine(self._model.onnx_bytes, (batch_size, self._model.cpu.input_size))

    def _load_cached(self, batch_size: int) -> None:
        try:
            self._load(batch_size, self.engine_paths[batch_size].read_bytes())
        except (OSError, EngineError) as error:
            self._adopt(batch_size, self._build(batch_size, str(error)))

    def _adopt(self, batch_size: int, serialised: bytes) -> None:
        """Put a newly built engine into service, and into the cache once it has passed its check."""
        self._load(batch_size, serialised)
        path = self.engine_paths[batch_size]
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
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
        # Every method's inputs span 0 to 1. Far outside its range, a network magnifies harmless rounding.
        probe = np.random.default_rng(0).random((batch_size, self._model.cpu.input_size), np.float32)
        reference = self._model.cpu.run(probe)
        error = float(np.max(abs(self._run_one(probe) - reference) / np.maximum(abs(reference), 1)))
        self.errors[batch_size] = error
        if not error <= TOLERANCE:
            raise EngineError(f"the engine for batches of {batch_size} differs from ONNX Runtime by {error:.3g}")

    def _free(self) -> None:
        self._launchers.clear()
        while self._owned:
            self._owned.pop()
        for buffer in self._device:
            buffer.free()
        del self._stream, self._host
