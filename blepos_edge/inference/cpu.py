"""The ONNX Runtime back end, which is also the reference that every engine is compared with."""

import numpy as np
import onnxruntime

MAX_BATCH = 64  # keeps a network's activations in the processor's cache, and the memory for them small


class OnnxRuntimeBackend:
    name = "onnxruntime"

    def __init__(self, onnx_bytes: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # more threads spin, and triple the cost
        options.log_severity_level = 4  # failures arrive as exceptions
        self._session = onnxruntime.InferenceSession(onnx_bytes, options, providers=["CPUExecutionProvider"])
        (network_input,), (network_output,) = self._session.get_inputs(), self._session.get_outputs()
        self._input_name = network_input.name
        (_, self.input_size), (_, self.output_size) = network_input.shape, network_output.shape
        self.metadata = dict(self._session.get_modelmeta().custom_metadata_map)

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """float32 (batch, input_size) to float32 (batch, output_size)."""
        starts = range(0, len(inputs), MAX_BATCH)
        return np.concatenate(
            [self._session.run(None, {self._input_name: inputs[i : i + MAX_BATCH]})[0] for i in starts]
        )
