"""The held-out benchmark: ``python -m benchmarks.quality run|score|plot|calibrate``.

No shipped policy learns, or is selected, on these workloads' data.
"""
