"""The holders of a checked round test the members' proofs, and find out whose have failed."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise

from mpcfed.arithmetic.field import Array
from mpcfed.errors import MessageError
from mpcfed.proof.claim import Claim
from mpcfed.proof.holder import Held, check, read_check
from mpcfed.proof.verdict import Judgement, Verdict, judge
from mpcfed.protocol.alarm import accusation
from mpcfed.protocol.machine import Machine, Wait
from mpcfed.protocol.messages import Binding, Body, Check, as_body


class _Offloaded[Result]:
    """Arithmetic that a driver may do in another thread. `result` is None until it is done."""

    def __init__(self, site: Machine, work: Callable[[], Result]) -> None:
        self.result: Result | None = None
        site.offload(lambda: setattr(self, "result", work()))


class Checking:
    """Exchanges check shares among the holders that the first vote names, and judges each proof.

    It takes the shares of all those holders and of no others. The honest ones among them then fix
    every tested value, so a lying holder can stop the run, but cannot make an honest proof fail.
    Nothing is stored, since the check shares follow from the stored dealings.
    """

    def __init__(self, site: Machine, binding: Binding, claims: Mapping[int, Claim]) -> None:
        self._site, self._binding, self._claims = site, binding, claims
        self._holders: frozenset[int] = frozenset()
        self._tags: dict[int, bytes] = {}  # by member, in order
        self._own: _Offloaded[bytes] | None = None
        self._bodies: dict[int, Body] = {}  # by holder
        self._verdicts: _Offloaded[dict[int, Verdict]] | None = None

    @property
    def has_started(self) -> bool:
        return self._own is not None

    @property
    def is_hopeless(self) -> bool:
        """Whether a check share is missing whose holder is away or too slow."""
        site = self._site
        return bool(self._unheard & site.away or (self._unheard and site.passed(self._slow_time)))

    def expect(self, holders: frozenset[int]) -> None:
        """Learn who tests the proofs. The deadline for their shares runs from now."""
        self._holders = holders
        self._slow_time = self._site.now + self._site.parameters.deadlines.slow

    def start(self, held: Mapping[int, Held]) -> None:
        """Work out this holder's check shares, from what each member has dealt it."""
        self._tags, claims = {member: each.tag for member, each in held.items()}, self._claims

        def shares() -> bytes:
            return b"".join(as_body(check(claims[member], each)) for member, each in held.items())

        self._own = _Offloaded(self._site, shares)

    def receive(self, sender: int, message: Check) -> None:
        self._bodies.setdefault(sender, message.body)

    def resend(self, party: int) -> None:
        if party in self._holders and (body := self._bodies.get(self._site.index)):
            self._site.send([party], Check(*self._binding, body))

    def advance(self) -> frozenset[int] | None:
        """Return the members whose proofs have failed, or None while that is not known."""
        site = self._site
        if self._own and self._own.result and site.index not in self._bodies:
            self._bodies[site.index] = self._own.result
            site.send(sorted(self._holders - {site.index}), Check(*self._binding, self._own.result))
        if not self._verdicts and not self._unheard:
            shares = {holder: self._read(holder) for holder in self._holders}
            self._verdicts = _Offloaded(site, partial(self._judge, shares))
        if not self._verdicts or (verdicts := self._verdicts.result) is None:
            return None
        if lies := [v.suspects for v in verdicts.values() if v.outcome is Judgement.INCONSISTENT]:
            what = "the shares that test a proof do not lie on one polynomial"
            fewest = min(lies, key=len)
            raise accusation(site, what, fewest)
        return frozenset(m for m, each in verdicts.items() if each.outcome is not Judgement.PASSED)

    def waiting(self) -> Wait:
        return Wait("the tests of the proofs from", self._unheard)

    @property
    def _unheard(self) -> frozenset[int]:
        return self._holders.difference(self._bodies)

    def _read(self, holder: int) -> dict[int, Array]:
        """Return a holder's check share for each member."""
        body, count = memoryview(self._bodies[holder]), len(self._tags)
        ends = [len(body) * k // count for k in range(count + 1)]
        try:
            return {
                member: read_check(self._claims[member], body[start:stop])
                for member, (start, stop) in zip(self._tags, pairwise(ends), strict=True)
            }
        except MessageError:
            raise accusation(self._site, "a test of a proof is malformed", {holder}) from None

    def _judge(self, shares: dict[int, dict[int, Array]]) -> dict[int, Verdict]:
        return {
            member: judge(self._claims[member], member, tag, {h: shares[h][member] for h in shares})
            for member, tag in self._tags.items()
        }
