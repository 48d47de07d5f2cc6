"""Benchmarks of keras_qlr. Each one is a package, run with ``python -m``."""
