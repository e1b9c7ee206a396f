"""Predicts a round from the work that it holds, at prices that are fitted to measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from mpcfed.bench.case import BenchCase, Work, count_dealers_work, count_work
from mpcfed.bench.summary import Figures
from mpcfed.errors import InputError
from mpcfed.simulation.loopback import PLAIN

# Small enough for any machine, and far enough apart to tell the prices from each other.
CALIBRATION = [
    BenchCase(protocol, peers, size)
    for peers, size in ((3, 1000), (3, 500_000), (12, 1000), (12, 200_000))
    for protocol in (PLAIN, "additive", "shamir")
]
CALIBRATION_ROUNDS = 5
_ETHERNET = 1514 / 1448  # a full frame, for the TCP payload in it
_FEWEST_CASES = 8


@dataclass(frozen=True)
class Network:
    """The links between the parties, for which a round is predicted."""

    megabits: float  # a second, that each party can send, and receive
    delay_ms: float  # one way
    cores: int | None = None  # if all parties share so many; otherwise each has one of its own

    def __post_init__(self) -> None:
        if not (1e-3 <= self.megabits <= 1e9 and 0 <= self.delay_ms <= 1e6):
            raise InputError("the bandwidth is from 0.001 to 1e9 Mbit/s, the delay 0 to 1e6 ms")


class CostModel:
    """Predicts the time and the traffic of a round from measured cases.

    It covers direct links with all sites present, and learns only from such cases in which every
    site is a holder. It is a model of peers with storage, unless no case was measured with it.
    """

    def __init__(self, measurements: Sequence[Figures]) -> None:
        self.storage = any(figures["storage"] for figures in measurements)
        usable = [
            figures
            for figures in measurements
            if not (figures["absent"] or figures["relayed_links"] or figures["holders"])
            and not figures.get("liars")
            and figures["storage"] == self.storage
            and figures["coordinator_bytes"] is not None  # all on one machine
        ]
        self.cases = [_case_of(figures) for figures in usable]
        secure = [case for case in self.cases if case.protocol != PLAIN]
        spans = {case.peers for case in secure}, {case.size for case in secure}
        if len(self.cases) < _FEWEST_CASES or min(map(len, spans)) < 2:
            raise InputError(
                f"the model needs {_FEWEST_CASES} measured cases, with two numbers of sites and two"
                " sizes, on one machine, on direct links, with no site absent and with no --holders"
                " or --liars"
            )

        # The payload is known exactly, so only what is sent beyond it needs a price.
        works = [count_work(case) for case in self.cases]
        known = {"sent_bytes_per_peer": [work.payload for work in works]}
        units = list(map(_units, self.cases, works, strict=True))
        per_site = [figures | {"cpu_s": figures["cpu_s"] / figures["peers"]} for figures in usable]
        self.prices = {
            name: _fit(
                [each[name] for each in units],
                np.array([figures[name] for figures in per_site]),
                np.array(known.get(name, 0)),
            )
            for name in units[0]
        }

    def predict(self, case: BenchCase, network: Network) -> Figures:
        """Return the figures that a round of this case is expected to have on this network."""
        if case.absent or case.relay:
            raise InputError("the model covers direct links with all sites present")
        case = replace(case, storage=self.storage)
        work = count_work(case)
        at_the_busiest = self._cost("cpu_s", case, work)
        cpu = at_the_busiest * (case.holders or case.peers)
        if others := case.holders and case.peers - case.holders:
            cpu += others * self._cost("cpu_s", case, count_dealers_work(case))
        sent = work.payload + self._cost("sent_bytes_per_peer", case, work)
        parts = {
            "computing_s": max(at_the_busiest, cpu / (network.cores or case.peers)),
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
            "coordinator_bytes": round(self._cost("coordinator_bytes", case, work)),
        }

    def _cost(self, figure: str, case: BenchCase, work: Work) -> float:
        prices, units = self.prices[figure], _units(case, work)[figure]
        if unpriced := [name for name, count in units.items() if count and name not in prices]:
            raise InputError(
                f"no measured case tells the cost of a {unpriced[0]}, which {case} needs:"
                " measure that protocol too"
            )
        return float(sum(prices.get(name, 0) * count for name, count in units.items()))


def _units(case: BenchCase, work: Work) -> dict[str, dict[str, float]]:
    """For each figure that is predicted, count the things that have a price."""
    plain = "plain " * (case.protocol == PLAIN)
    at_a_site: dict[str, float] = {
        "round at a site": 1,
        f"{plain}message": work.messages,
        "byte sent": work.payload,
        f"{plain}byte of an update": case.size * case.element_bytes,
        "byte expanded": work.expanded,
        # A product of 61 bits takes four of the processor's products of 32.
        "product": work.products * (case.element_bytes / 4) ** 2,
    }
    # The coordinator has a report and a proposal for each holder, with sets of sites in both.
    sites = 0 if plain else case.holders or case.peers
    return {
        "cpu_s": at_a_site,
        "sent_bytes_per_peer": {f"{plain}message": work.messages, "byte of payload": work.payload},
        "coordinator_bytes": {"site": sites, "byte of a set": sites * -(-case.peers // 8)},
    }


def _fit(units: list[dict[str, float]], measured: np.ndarray, known: np.ndarray) -> Figures:
    """Find the prices, none of them negative, with the least squared relative errors."""
    names = sorted({name for case in units for name, count in case.items() if count})
    scale = np.where(measured > 0, measured, 1)
    counts = np.array([[case.get(name, 0) for name in names] for case in units]) / scale[:, None]
    norms = np.linalg.norm(counts, axis=0)  # the counts span ten orders of magnitude
    prices = nnls(counts / norms, (measured - known) / scale)[0] / norms
    return dict(zip(names, prices.tolist(), strict=True))


def _case_of(figures: Figures) -> BenchCase:
    shape = figures["protocol"], figures["peers"], figures["size"]
    if figures["protocol"] == PLAIN:
        return BenchCase(*shape)
    return BenchCase(*shape, figures["field"], figures["colluders"], figures["dropouts"])
