"""All that differs between TensorRT 8.2, which a Jetson Nano has, and TensorRT 10.

Each call chooses by feature, since 8.5 has both sets of names.
"""

import importlib
import importlib.util
from typing import Any, Callable, Dict

WORKSPACE_BYTES = 128 << 20  # a Nano shares 4 GB or less between its CPU and its GPU


def import_tensorrt() -> Any:
    """TensorRT, or TensorRT-RTX, which has the version 10 API."""
    for name in ("tensorrt", "tensorrt_rtx"):
        if importlib.util.find_spec(name):
            return importlib.import_module(name)
    raise ImportError("TensorRT is not installed")


def create_network(trt: Any, builder: Any) -> Any:
    explicit_batch = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    return builder.create_network(0 if explicit_batch is None else 1 << int(explicit_batch))


def create_config(trt: Any, builder: Any, with_libraries: bool) -> Any:
    """A configuration for plain float32, so that an engine can be held closely to ONNX Runtime's output.

    with_libraries: leave TensorRT its default tactics. In version 8 those load cuBLAS and cuDNN, about 400 MB.
    """
    config = builder.create_builder_config()
    if hasattr(config, "set_memory_pool_limit"):
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    else:
        config.max_workspace_size = WORKSPACE_BYTES
    if hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)
    if not with_libraries:
        config.set_tactic_sources(0)
    return config


def bind(trt: Any, engine: Any, context: Any, input_address: int, output_address: int) -> Callable[[int], bool]:
    """Tie an engine to its device buffers. Returns the call that queues one run on the stream with a given handle."""
    address: Dict[bool, int] = {True: input_address, False: output_address}
    if hasattr(engine, "num_io_tensors"):
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            context.set_tensor_address(name, address[engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT])
        return context.execute_async_v3
    bindings = [address[engine.binding_is_input(index)] for index in range(engine.num_bindings)]
    return lambda stream_handle: context.execute_async_v2(bindings, stream_handle)
