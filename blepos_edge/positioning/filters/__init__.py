"""Filters over each tag's and anchor's reports: numba kernels, each with the arrays that hold its state."""
