"""Simulated rooms, walks and receivers, for the demo, the tests, the benchmarks and for trying an anchor layout."""
