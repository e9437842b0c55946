"""From a PyTorch network to the bytes of a model file that TensorRT 8.2 and ONNX Runtime 1.8 accept."""

import io
import warnings

import onnx
import torch

from blepos_edge import __version__
from blepos_edge.inference.model import Card

OPSET = 13  # the highest that TensorRT 8.2 reads


def _fold_identities(graph: onnx.GraphProto) -> None:
    """Give each layer its own copy of weights that it shares, in place.

    PyTorch writes equal weights once, and the others as Identity nodes. TensorRT 8.2 refuses those as the bias of a
    convolution.
    """
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in list(graph.node):
        if node.op_type == "Identity" and node.input[0] in weights:
            copy = graph.initializer.add()
            copy.CopyFrom(weights[node.input[0]])
            copy.name = node.output[0]
            weights[copy.name] = copy
            graph.node.remove(node)


def export(network: torch.nn.Module, input_size: int, card: Card) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the old exporter is deprecated, but the new one cannot write this opset
        torch.onnx.export(
            network.eval(),
            (torch.zeros(1, input_size),),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=["inputs"],
            output_names=["outputs"],
            dynamic_axes={"inputs": {0: "batch"}, "outputs": {0: "batch"}},
        )
    model = onnx.load_from_string(buffer.getvalue())
    _fold_identities(model.graph)
    model.producer_name, model.producer_version = "blepos-edge", __version__
    onnx.helper.set_model_props(model, card.to_metadata())
    return bytes(model.SerializeToString())
