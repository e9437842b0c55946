"""Strict stand-ins for PyCUDA and for TensorRT 8.2 and 10. They compute with ONNX Runtime.

Each has only its own version's names. They refuse what the real ones would: work without a current context, an
implicit batch, no workspace, open shapes, unbound tensors and buffers that are too small. Copies and runs happen
only when the stream is synchronised. `write_packages` makes them importable by other processes.
"""

import atexit
import enum
import gc
import json
import os
import signal
import sys
import threading
import time
import weakref
from pathlib import Path
from types import SimpleNamespace as Names

import numpy as np
import onnxruntime


class Gpu:
    """The state of the device, and the faults that a test can switch on."""

    def __init__(self, build_log=os.devnull, build_fault=None):
        """build_fault: "needs libraries", "killed" or "endless"."""
        self.build_log, self.build_fault = Path(build_log), build_fault
        self.memory, self.streams, self.locked, self.contexts = {}, {}, [], []
        self.objects = weakref.WeakSet()
        self.ran = []  # batch sizes
        self.distort = lambda outputs: outputs
        self.runs_fail = False

    @property
    def builds(self):
        """For each engine that any process built: its batch size, its tactic sources, and the id of the process."""
        return [Names(**json.loads(line)) for line in self.build_log.read_text().splitlines()]

    @property
    def built(self):
        return [build.batch_size for build in self.builds]

    def require_context(self):
        assert threading.current_thread() in self.contexts, "no current CUDA context"


def cuda_driver(gpu):
    started = []

    class Context:
        def push(self):
            gpu.contexts.append(threading.current_thread())

        def pop(self):
            gpu.require_context()
            if not gpu.memory:
                gc.collect()
            gpu.leaked = bool(gpu.memory or len(gpu.objects))
            gpu.contexts.remove(threading.current_thread())

    class Allocation:
        def __init__(self, size):
            gpu.require_context()
            self.address = max(gpu.memory, default=0) + (1 << 32)
            gpu.memory[self.address] = np.full(size // 4, np.nan, np.float32)

        def __int__(self):
            return self.address

        def free(self):
            gpu.require_context()
            del gpu.memory[self.address]

    class Stream:
        def __init__(self):
            gpu.require_context()
            self.handle = len(gpu.streams) + 1
            gpu.streams[self.handle] = []

        def synchronize(self):
            gpu.require_context()
            while gpu.streams[self.handle]:
                gpu.streams[self.handle].pop(0)()

    def device(number):
        assert started and number == 0, "cuda.init() comes first"
        return Names(name=lambda: "Stand-in GPU", retain_primary_context=Context)

    def pagelocked_zeros(shape, dtype):
        gpu.require_context()
        gpu.locked.append(np.zeros(shape, dtype))
        return gpu.locked[-1]

    def queue_copy(host, allocation, stream, to_device):
        gpu.require_context()
        assert host.flags.c_contiguous and any(np.shares_memory(host, array) for array in gpu.locked)
        ends = gpu.memory[int(allocation)][: host.size], host.reshape(-1)
        gpu.streams[stream.handle].append(lambda: np.copyto(*(ends if to_device else ends[::-1])))

    return Names(
        init=lambda: started.append(True),
        Device=device,
        Stream=Stream,
        mem_alloc=Allocation,
        pagelocked_zeros=pagelocked_zeros,
        memcpy_htod_async=lambda allocation, host, stream: queue_copy(host, allocation, stream, True),
        memcpy_dtoh_async=lambda host, allocation, stream: queue_copy(host, allocation, stream, False),
    )


def tensorrt(gpu, major):
    version = {8: "8.2.1.8", 10: "10.3.0"}[major]
    io_mode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
    tensors = ["outputs", "inputs"]  # nothing promises that the input comes first

    def session(onnx_bytes):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(onnx_bytes, options, providers=["CPUExecutionProvider"])

    class Logger:
        ERROR = 1

        def __init__(self, severity):
            assert severity == self.ERROR

    class Config8:
        __slots__ = ("max_workspace_size", "_tactic_sources")

        def __init__(self):
            self.max_workspace_size = 0

        def set_tactic_sources(self, mask):
            self._tactic_sources = mask

        def clear_flag(self, flag):
            assert flag == "TF32"

    class Config10:
        __slots__ = ("_tactic_sources",)
        clear_flag = Config8.clear_flag
        set_tactic_sources = Config8.set_tactic_sources

        def set_memory_pool_limit(self, pool, size):
            assert pool == "WORKSPACE" and size > 0

    class Network:
        def __init__(self, flags):
            self.explicit_batch, self.onnx_bytes, self._input = major >= 10 or flags & 1, None, Names(shape=(-1, -1))

        def get_input(self, index):
            assert self.onnx_bytes and index == 0
            return self._input

    class OnnxParser:
        def __init__(self, network, logger):
            self._network, self.num_errors = network, int(not network.explicit_batch)

        def parse(self, data):
            self._network.onnx_bytes = data
            return not self.num_errors

        def get_error(self, index):
            return "the network needs an explicit batch"

    class Builder:
        def __init__(self, logger):
            self.create_network, self.create_builder_config = Network, Config8 if major == 8 else Config10

        def build_serialized_network(self, network, config):
            batch_size, width = network.get_input(0).shape
            if batch_size < 0 or width != session(network.onnx_bytes).get_inputs()[0].shape[1]:
                return None
            if major == 8 and not config.max_workspace_size:
                return None
            tactic_sources = getattr(config, "_tactic_sources", "default")
            if gpu.build_fault == "needs libraries" and tactic_sources == 0:
                return None
            with gpu.build_log.open("a") as log:
                print(json.dumps(dict(batch_size=batch_size, tactics=tactic_sources, pid=os.getpid())), file=log)
            if gpu.build_fault == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            if gpu.build_fault == "endless":
                time.sleep(600)
            return memoryview(f"{version} {batch_size} {len(network.onnx_bytes)} ".encode() + network.onnx_bytes)

    class Context:
        def __init__(self, engine):
            gpu.objects.add(self)
            self._engine, self._addresses = weakref.ref(engine), {}

        def _queue(self, stream_handle):
            gpu.require_context()
            engine = self._engine()
            assert engine and engine.runtime(), "the engine and the runtime must outlive the context"
            source, target = gpu.memory[self._addresses["inputs"]], gpu.memory[self._addresses["outputs"]]

            def run():
                shape = engine.batch_size, engine.session.get_inputs()[0].shape[1]
                outputs = engine.session.run(None, {"inputs": source[: shape[0] * shape[1]].reshape(shape)})[0]
                target[: outputs.size] = gpu.distort(outputs).ravel()

            gpu.ran.append(engine.batch_size)
            gpu.streams[stream_handle].append(run)
            return not gpu.runs_fail

    class Context8(Context):
        def execute_async_v2(self, bindings, stream_handle):
            assert [type(address) for address in bindings] == [int, int]
            self._addresses = dict(zip(tensors, bindings))
            return self._queue(stream_handle)

    class Context10(Context):
        def set_tensor_address(self, name, address):
            assert name in tensors and type(address) is int
            self._addresses[name] = address

        def execute_async_v3(self, stream_handle):
            return self._queue(stream_handle)

    class Engine:
        def __init__(self, runtime, batch_size, onnx_bytes):
            gpu.objects.add(self)
            self.runtime, self.batch_size, self.session = weakref.ref(runtime), batch_size, session(onnx_bytes)

        def create_execution_context(self):
            return (Context8 if major == 8 else Context10)(self)

    class Engine8(Engine):
        num_bindings = 2

        def binding_is_input(self, index):
            return tensors[index] == "inputs"

    class Engine10(Engine):
        num_io_tensors = 2

        def get_tensor_name(self, index):
            return tensors[index]

        def get_tensor_mode(self, name):
            return {"inputs": io_mode.INPUT, "outputs": io_mode.OUTPUT}[name]

    class Runtime:
        def __init__(self, logger):
            gpu.require_context()
            gpu.objects.add(self)

        def deserialize_cuda_engine(self, data):
            fields = data.split(b" ", 3)
            if len(fields) < 4 or fields[0] != version.encode() or int(fields[2]) != len(fields[3]):
                return None
            return (Engine8 if major == 8 else Engine10)(self, int(fields[1]), fields[3])

    module = Names(__version__=version, __spec__=Names(), Logger=Logger, Builder=Builder, OnnxParser=OnnxParser)
    module.Runtime, module.BuilderFlag = Runtime, Names(TF32="TF32")
    module.NetworkDefinitionCreationFlag = Names(EXPLICIT_BATCH=0)
    if major == 10:
        module.TensorIOMode, module.MemoryPoolType = io_mode, Names(WORKSPACE="WORKSPACE")
    return module


def modules(gpu, major):
    """Entries for sys.modules."""
    driver = cuda_driver(gpu)
    return {
        "tensorrt": tensorrt(gpu, major),
        "pycuda": Names(driver=driver, __spec__=Names(), VERSION_TEXT="stand-in"),
        "pycuda.driver": driver,
    }


def activate(major, **settings):
    """Put the stand-ins in place for the rest of this process."""
    gpu = Gpu(**settings)
    sys.modules.update(modules(gpu, major))
    atexit.register(lambda: gpu.contexts and os.abort())  # as PyCUDA's context stack does when it is destroyed


def write_packages(folder, major, **settings):
    """Write the packages `tensorrt` and `pycuda`, and this module, into a folder for PYTHONPATH."""
    for name in ("tensorrt", "pycuda"):
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / "__init__.py").write_text(f"import fake_gpu\nfake_gpu.activate({major}, **{settings})\n")
    (folder / "fake_gpu.py").write_text(Path(__file__).read_text())
