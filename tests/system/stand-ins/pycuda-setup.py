"""Builds a stand-in for PyCUDA. Like the real one, it needs numpy, and nvcc on the path."""

import subprocess

import numpy
from setuptools import setup

subprocess.run(["nvcc", "--version"], check=True)
version = "2022.1+standin" if numpy.__version__ == "1.19.4" else "9999"  # preferred to the real ones
setup(name="pycuda", version=version, packages=["pycuda"], py_modules=["fake_gpu"])
