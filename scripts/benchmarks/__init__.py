"""The benchmarks that `benchmark.py` runs."""
