"""Model files, and the back ends that run their networks: TensorRT on a GPU, ONNX Runtime on the CPU."""
