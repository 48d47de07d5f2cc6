"""All the workloads, by name. They are frozen: changing one makes its stored results stale."""

from . import blind, development, real, sixteen
from .workload import Workload

__all__ = ["WORKLOADS", "Workload"]

WORKLOADS = {w.name: w for module in (sixteen, development, blind, real) for w in module.WORKLOADS}
