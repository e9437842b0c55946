"""Building a TensorRT engine, in a process of its own.

TensorRT's parser, network and builder keep each other alive, and a builder may load cuBLAS and cuDNN. On a Jetson Nano
that is hundreds of megabytes, which only the end of a process gives back. A build that crashes, or that is killed for
its memory, then also costs the GPU and not the daemon.
"""

import ctypes
import signal
import subprocess
import sys
import tempfile
from typing import Tuple

from blepos_edge.inference import trt_api

PR_SET_PDEATHSIG = 1  # from prctl(2)
MAX_REASON_LENGTH = 500


class EngineError(Exception):
    """TensorRT could not build, load or run an engine, or the engine gave wrong numbers."""


def build_engine(onnx_bytes: bytes, input_shape: Tuple[int, int]) -> bytes:
    """The serialised engine for inputs of one fixed shape, (batch size, input size)."""
    with tempfile.TemporaryFile() as engine_file:  # not a pipe on standard output, where TensorRT may log
        descriptor = engine_file.fileno()
        child = subprocess.run(
            [sys.executable, "-m", __name__, str(descriptor), *map(str, input_shape)],
            input=onnx_bytes,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[descriptor],
            cwd="/",  # -m imports from the working folder
        )
        if child.returncode:
            raise EngineError(f"the engine for batches of {input_shape[0]} could not be built: {_reason(child)}")
        engine_file.seek(0)
        return engine_file.read()


def _reason(child: subprocess.CompletedProcess) -> str:
    if child.returncode == -signal.SIGKILL:
        return "the build was killed, most likely for lack of memory"
    output = " ".join(child.stdout.decode(errors="replace").split())
    return output[-MAX_REASON_LENGTH:] or f"the build ended with status {child.returncode}"


def _build_here(onnx_bytes: bytes, input_shape: Tuple[int, int]) -> bytes:
    trt = trt_api.import_tensorrt()
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = trt_api.create_network(trt, builder)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(onnx_bytes):
        reasons = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        sys.exit(f"TensorRT cannot read the model: {reasons}")
    network.get_input(0).shape = input_shape
    # An engine that uses cuBLAS or cuDNN loads them into the daemon too, so they are the second choice.
    for with_libraries in (False, True):
        engine = builder.build_serialized_network(network, trt_api.create_config(trt, builder, with_libraries))
        if engine is not None:
            return bytes(engine)
    sys.exit("TensorRT found no way to run the network")


def _main() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # a build takes minutes, and must not outlive its parent
    descriptor, batch_size, input_size = map(int, sys.argv[1:])
    engine = _build_here(sys.stdin.buffer.read(), (batch_size, input_size))
    with open(descriptor, "wb") as engine_file:
        engine_file.write(engine)


if __name__ == "__main__":
    _main()
