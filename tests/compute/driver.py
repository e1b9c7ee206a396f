"""Runs programs among holders in memory."""

import random

from mpcfed.arithmetic.field import Field
from mpcfed.compute import Evaluator, computing_degree, output_scheme, trace
from mpcfed.protocol.parameters import Parameters


def start(program, values, protocol="shamir", holders=None, scheme=None, seed=0):
    """Deals the values, and returns each holder's evaluator and the scheme of the outputs."""
    sites, randomness = len(values), random.Random(seed).randbytes
    parameters = Parameters.choose([f"site-{k}" for k in range(sites)], protocol)
    scheme = scheme or parameters.scheme(Field.WIDE)
    holders, size = holders or range(sites), program.circuit.input_size
    degree = computing_degree(parameters.colluders, parameters.quorum)
    dealt = [scheme.share(program.encode(v), k, randomness) for k, v in enumerate(values)]
    evaluators = {}
    for site in holders:
        share = scheme.add_elements([shares[site] for shares in dealt], size)
        evaluators[site] = Evaluator(
            program.circuit, holders, site, degree, scheme, share, randomness
        )
    return evaluators, output_scheme(Field.WIDE, sites, degree)


def fly(evaluators):
    sent = {site: evaluator.send() for site, evaluator in evaluators.items()}
    for site, evaluator in evaluators.items():
        evaluator.receive({other: sent[other][site] for other in sent if other != site})
    return sent


def opened(program, values, **options):
    evaluators, scheme = start(program, values, **options)
    for _ in range(program.circuit.flights):
        fly(evaluators)
    return scheme.open({site: evaluator.outputs for site, evaluator in evaluators.items()})[0]


def compute(function, values, bounds=None, **options):
    program = trace(function, values[0], len(values), bounds)
    return program.decode(opened(program, values, **options))


def on_total(function, total, bounds=None, sites=3, **options):
    """The first site has the whole total, and the others have zeros."""
    zeros = {k: 0 * v for k, v in total.items()} if isinstance(total, dict) else 0 * total
    return compute(function, [total] + [zeros] * (sites - 1), bounds, **options)
