"""Measures a round of the secure average among real processes, and predicts it beyond them."""

from mpcfed.tools.bench.case import Case
from mpcfed.tools.bench.local import measure, measure_case

__all__ = ["Case", "measure", "measure_case"]
