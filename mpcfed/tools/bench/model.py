"""Predicts a round from the work that it holds, at prices that are fitted to measurements."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from mpcfed.errors import InputError
from mpcfed.tools.bench.case import Case
from mpcfed.tools.bench.summary import Figures
from mpcfed.tools.bench.work import count_work
from mpcfed.tools.loopback import PLAIN

# Small enough for any machine, and far enough apart to tell the prices from each other.
CALIBRATION = [
    Case(protocol, peers, size)
    for peers, size in ((3, 1000), (3, 1_000_000), (10, 200_000), (20, 1000), (20, 400_000))
    for protocol in (PLAIN, "additive", "shamir")
]
_ETHERNET = 1514 / 1448  # a full frame, for the TCP payload in it
_FEWEST_CASES = 8


@dataclass(frozen=True)
class Network:
    megabits: float  # a second, that each party can send, and receive
    delay_ms: float  # one way
    cores: int | None = None  # if all parties share so many; otherwise each has one of its own

    def __post_init__(self) -> None:
        if not (1e-3 <= self.megabits <= 1e9 and 0 <= self.delay_ms <= 1e6):
            raise InputError("the bandwidth is from 0.001 to 1e9 Mbit/s, the delay 0 to 1e6 ms")


class CostModel:
    """It covers direct links with all sites present and storage off, and learns from only those."""

    def __init__(self, measurements: Sequence[Figures]) -> None:
        usable = [
            figures
            for figures in measurements
            if not (figures["absent"] or figures["relayed_links"] or figures["storage"])
            and figures["coordinator_bytes"] is not None  # all on one machine
        ]
        self.cases = [_case_of(figures) for figures in usable]
        secure = [case for case in self.cases if case.protocol != PLAIN]
        spans = {case.peers for case in secure}, {case.size for case in secure}
        if len(self.cases) < _FEWEST_CASES or min(map(len, spans)) < 2:
            raise InputError(
                f"the model needs {_FEWEST_CASES} measured cases, with two numbers of sites and two"
                " sizes, on one machine, on direct links, with no site absent and with storage off"
            )

        def fit(
            units: list[dict[str, float]], name: str, known: float | list[float] = 0
        ) -> Figures:
            return _fit(units, np.array([figures[name] for figures in usable]), np.array(known))

        payloads = [count_work(case).payload for case in self.cases]
        self.prices = {
            "cpu_s": fit([_cpu_units(case) for case in self.cases], "cpu_s"),
            "sent_bytes_per_peer": fit(
                [_framing_units(case) for case in self.cases], "sent_bytes_per_peer", payloads
            ),
            "coordinator_bytes": fit(
                [_coordinator_units(case) for case in self.cases], "coordinator_bytes"
            ),
        }

    def predict(self, case: Case, network: Network) -> Figures:
        if case.absent or case.relay or case.storage:
            raise InputError("the model covers direct links, all sites present and storage off")
        work = count_work(case)
        cpu = self._cost("cpu_s", _cpu_units(case), case)
        sent = work.payload + self._cost("sent_bytes_per_peer", _framing_units(case), case)
        parts = {
            "computing_s": cpu / min(network.cores or case.peers, case.peers),
            "sending_s": sent * _ETHERNET * 8 / (network.megabits * 1e6),
            "delay_s": work.hops * network.delay_ms / 1000,
        }
        return {
            **case.describe(),
            "predicted": True,
            "bandwidth_mbit": network.megabits,
            "delay_ms": network.delay_ms,
            "wall_s": sum(parts.values()),
            **parts,
            "cpu_s": cpu,
            "sent_bytes_per_peer": round(sent),
            "messages_per_peer": work.messages,
            "coordinator_bytes": round(
                self._cost("coordinator_bytes", _coordinator_units(case), case)
            ),
        }

    def _cost(self, figure: str, units: dict[str, float], case: Case) -> float:
        prices = self.prices[figure]
        if unpriced := [name for name, count in units.items() if count and name not in prices]:
            raise InputError(
                f"no measured case tells the cost of a {unpriced[0]}, which {case} needs:"
                " measure that protocol too"
            )
        return float(sum(prices.get(name, 0) * count for name, count in units.items()))


def _cpu_units(case: Case) -> dict[str, float]:
    """What all the sites together pay for."""
    work, is_plain = count_work(case), case.protocol == PLAIN
    units = {
        "round at a site": 1,
        "plain message" if is_plain else "message": work.messages,
        "byte sent": work.payload,
        "plain byte of an update" if is_plain else "byte of an update": (
            case.size * case.element_bytes
        ),
        "byte expanded": work.expanded,
        # One of 61 bits takes four of the processor's products of 32.
        "product": work.products * (case.element_bytes / 4) ** 2,
    }
    return {name: count * case.peers for name, count in units.items()}


def _framing_units(case: Case) -> dict[str, float]:
    work = count_work(case)
    kind = "plain message" if case.protocol == PLAIN else "message"
    return {kind: work.messages, "byte of payload": work.payload}


def _coordinator_units(case: Case) -> dict[str, float]:
    """A report and a proposal for each site, with sets of sites in both."""
    sites = 0 if case.protocol == PLAIN else case.peers
    return {"site": sites, "byte of a set": sites * -(-sites // 8)}


def _fit(units: list[dict[str, float]], measured: np.ndarray, known: np.ndarray) -> Figures:
    """The prices, none negative, that make the squared relative errors least."""
    names = sorted({name for case in units for name, count in case.items() if count})
    scale = np.where(measured > 0, measured, 1)
    counts = np.array([[case.get(name, 0) for name in names] for case in units]) / scale[:, None]
    norms = np.linalg.norm(counts, axis=0)  # the counts span ten orders of magnitude
    prices = nnls(counts / norms, (measured - known) / scale)[0] / norms
    return dict(zip(names, prices.tolist(), strict=True))


def _case_of(figures: Figures) -> Case:
    shape = figures["protocol"], figures["peers"], figures["size"]
    if figures["protocol"] == PLAIN:
        return Case(*shape)
    return Case(*shape, figures["field"], figures["colluders"], figures["dropouts"])
