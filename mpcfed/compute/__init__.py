"""Programs that compute on a sum while it is still shared. See protocols/programs.md.

Tracing turns a function into a circuit. Each module there builds on the ones before it: `wires`,
`masks`, `numbers`, `ordering`, `division`, `matrices`, `functions`, `secret`, `balancing` and
`program`. Only `evaluator`, `exchanges`, `local` and `kernels` ever handle a share.
"""

from mpcfed.compute.evaluator import Evaluator, computing_degree, output_scheme
from mpcfed.compute.program import Bounds, Program, trace
from mpcfed.compute.secret import Secret, assume, require, solve, within

__all__ = [
    "Bounds",
    "Evaluator",
    "Program",
    "Secret",
    "assume",
    "computing_degree",
    "output_scheme",
    "require",
    "solve",
    "trace",
    "within",
]
