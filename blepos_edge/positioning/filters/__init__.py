"""Filters over each tag's and anchor's measurements: numba kernels, each with the arrays that hold its state."""
