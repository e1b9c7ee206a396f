"""Step 1 of a checked round: each share comes with a share of the proof of its dealer's bound."""

from collections.abc import Iterable

from mpcfed.arithmetic.field import Array
from mpcfed.errors import InputError, MessageError
from mpcfed.proof.claim import Claim
from mpcfed.proof.dealer import Dealt, body_of, prove
from mpcfed.proof.holder import Held, receive
from mpcfed.protocol import messages
from mpcfed.protocol.bounds import bounds_of
from mpcfed.protocol.dealing import Dealing
from mpcfed.protocol.machine import Machine
from mpcfed.protocol.messages import CheckedTask, Deal
from mpcfed.sharing.scheme import Randomness, Scheme
from mpcfed.sharing.sections import SectionedScheme
from mpcfed.sharing.shamir import Shamir


def body_for(holder: int, dealt: Dealt) -> bytes:
    """Join a holder's share, its share of the proof and the commitments into a `Deal`'s body."""
    return b"".join((body_of(dealt.shares[holder]), dealt.proofs[holder], dealt.public))


class CheckedDealing(Dealing):
    """A `Dealing` whose tags are digests of commitments to every holder's share.

    The first vote covers the tags, so all holders who test a proof derive the same challenges.
    """

    def __init__(self, site: Machine, task: CheckedTask, scheme: Scheme | SectionedScheme) -> None:
        super().__init__(site, task, scheme)
        liars = site.parameters.liars
        if not liars or not isinstance(scheme, Shamir):
            raise InputError("a bound is checked only in a federation that allows for liars")
        self.claims = {
            dealer: Claim(scheme, liars, task.size - 1, bound, self._task_digest)
            for dealer, bound in bounds_of(task).items()
        }
        self.any_claim = self.claims[min(self.claims)]  # for what does not depend on the bound
        self._size = self.any_claim.dealt_size
        self._held: dict[int, Held] = {}
        if self.any_claim.most_dealt_bytes > (most := messages.MAX_BODY_BYTES):
            raise InputError(f"a share and its proof are limited to {most:,} bytes together")

    def held(self, members: Iterable[int]) -> dict[int, Held]:
        """Return what these dealers have sent this holder, in their order."""
        return {member: self._held[member] for member in sorted(members)}

    def take_share_of_sum(self, members: frozenset[int]) -> Array:
        self._held.clear()
        return super().take_share_of_sum(members)

    def _share(self, elements: Array, randomness: Randomness) -> None:
        dealer = self._site.index
        dealt = prove(self.claims[dealer], dealer, elements, randomness)
        for holder in sorted(self._site.parameters.holders):
            is_seed = isinstance(dealt.shares[holder].content, bytes)
            deal = self._hand_over(holder, dealt.tag, body_for(holder, dealt), seeded=is_seed)
            if holder == dealer:
                self._check_and_keep(dealer, deal)

    def _check_and_keep(self, dealer: int, deal: Deal) -> None:
        if deal.task != self._task_digest or dealer not in self.dealers:
            raise MessageError("the share is not for this round's task")
        claim, holder, body = self.claims[dealer], self._site.index, memoryview(deal.body)
        public = max(0, len(body) - claim.public_bytes)
        proof = max(0, public - claim.proof_bytes(dealer, holder))
        held = receive(claim, dealer, holder, body[public:], body[:proof], body[proof:public])
        if held.tag != deal.tag:
            raise MessageError("the tag is not that of the commitments")
        self._held[dealer] = held
        self._keep(dealer, held.tag, held.share)
