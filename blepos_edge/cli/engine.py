"""Build a model's TensorRT engines into the cache that `run` uses, compare them with ONNX Runtime, and time both.

example: blepos engine lab.onnx
"""

import argparse
import contextlib
import timeit
from pathlib import Path
from typing import Callable

import numpy as np

from blepos_edge.inference.model import load_model
from blepos_edge.inference.network import Network


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file from `blepos train`")


def _median_us(run: Callable[[np.ndarray], np.ndarray], inputs: np.ndarray) -> float:
    return float(np.median(timeit.repeat(lambda: run(inputs), number=1, repeat=51))) * 1e6


def main(args: argparse.Namespace) -> None:
    model = load_model(args.model)
    with contextlib.closing(Network(model, "tensorrt")) as network:
        gpu = network.gpu
        assert gpu, "asked for by name, TensorRT either starts or raises"
        print(f"{args.model}: {model.card.method}; {gpu.description}")
        print("batch  TensorRT us  ONNX Runtime us  largest difference  engine")
        for batch_size, path in gpu.engine_paths.items():
            inputs = np.zeros((batch_size, model.cpu.input_size), np.float32)
            gpu_us, cpu_us = _median_us(gpu.run, inputs), _median_us(model.cpu.run, inputs)
            print(f"{batch_size:5d}  {gpu_us:11.0f}  {cpu_us:15.0f}  {gpu.errors[batch_size]:18.1e}  {path}")
