"""Counts from the protocol what a round takes, and refuses a case that the machine cannot hold."""

from collections.abc import Iterable
from typing import NamedTuple

from mpcfed.arithmetic.seeds import SEED_BYTES
from mpcfed.bench.case import BenchCase
from mpcfed.errors import InputError
from mpcfed.federation.resources import allow_many_files, free_memory
from mpcfed.protocol.parameters import PROTOCOLS
from mpcfed.simulation.loopback import PLAIN

# Rounded up from measurements. Forked sites share their libraries, which are left out.
_PROCESS_BYTES, _LINK_BYTES = 30e6, 200e3
_VECTOR_COPIES, _TRAFFIC_COPIES = 3, 3
_FILES_PER_LINK, _OTHER_FILES = 10, 64


class Work(NamedTuple):
    """What one site does in one round."""

    hops: int  # one-way delays that follow one another
    messages: int  # that it sends, and as many that it receives
    payload: float  # bytes that it sends, without heads and framing
    expanded: int = 0  # bytes that it draws from seeds
    products: float = 0  # of field elements, to evaluate and interpolate polynomials


def count_work(case: BenchCase) -> Work:
    """Count a site's work in a round with direct links in which every site is present."""
    sites, others, width = case.peers, case.peers - 1, case.element_bytes
    if case.protocol == PLAIN:
        return Work(2, 2 * others, 2 * others * case.size / sites * width)
    scheme = case.parameters.scheme(case.average.field)
    columns, drawn = scheme.columns(case.size), len(scheme.random_sites(0))
    seeds = drawn if scheme.seeded else 0
    dealt = scheme.share([0])[1:]  # by site 0, to the others
    whole = sum(not isinstance(share.content, bytes) for share in dealt)
    shares = whole * columns * width + seeds * SEED_BYTES
    pieces_and_slices = others * (1 + scheme.packing) * columns / sites * width
    bitmaps = (2 * others + 1) * -(-sites // 8)  # two in each vote, and one in the report
    computed_rows = sites - drawn + (scheme.packing + sites - scheme.threshold) / sites
    is_polynomial = PROTOCOLS[case.protocol].survives_dropouts
    return Work(
        hops=6,  # share, report, proposal, vote, piece, slice
        messages=4 * others + 1,
        payload=shares + pieces_and_slices + bitmaps,
        expanded=(drawn + seeds) * columns * width,  # as the dealer, and as a holder
        products=computed_rows * scheme.threshold * columns if is_polynomial else 0,
    )


def require_room(cases: Iterable[BenchCase], *, all_sites: bool = True) -> None:
    """Check that there are memory and open files for all of each case's sites, or for just one."""
    memory, files = free_memory(), allow_many_files()
    for case in cases:
        vectors = _VECTOR_COPIES * case.size * case.element_bytes
        traffic = (_TRAFFIC_COPIES + case.relay + case.storage) * count_work(case).payload
        at_a_site = _PROCESS_BYTES + _LINK_BYTES * case.peers + vectors + traffic
        needed = at_a_site * (case.peers if all_sites else 1)
        if memory < needed:
            raise InputError(
                f"{case} needs about {needed / 1e9:,.1f} GB of memory, and {memory / 1e9:,.1f} GB"
                " are free. Leave it out: `mpcfed estimate` predicts it"
            )
        needed = _OTHER_FILES + _FILES_PER_LINK * case.peers
        if files < needed:
            raise InputError(
                f"{case} needs about {needed:,} open files in a process, and the limit is"
                f" {files:,}: raise it (ulimit -Hn)"
            )
