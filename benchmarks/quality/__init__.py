"""The held-out benchmark: ``python -m benchmarks.quality run|score|write|calibrate``.

No shipped policy learns, or is selected, on these workloads' data.
"""
