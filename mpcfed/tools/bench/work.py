"""What one site does in a round, counted from the protocol. Nothing here is measured."""

from typing import NamedTuple

from mpcfed.arithmetic.seeds import SEED_BYTES
from mpcfed.protocol.parameters import PROTOCOLS
from mpcfed.tools.bench.case import Case
from mpcfed.tools.loopback import PLAIN


class Work(NamedTuple):
    hops: int  # one-way delays that follow one another
    messages: int  # that it sends, and as many that it receives
    payload: float  # bytes that it sends, without heads and framing
    expanded: int = 0  # bytes that it draws from seeds
    products: float = 0  # of field elements, to evaluate and interpolate polynomials


def count_work(case: Case) -> Work:
    """With every site present, and direct links."""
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
