"""Step 1 of a round: each dealer gives every holder a share of its vector."""

import hashlib

from mpcfed.arithmetic.field import Array
from mpcfed.arithmetic.seeds import SEED_BYTES
from mpcfed.errors import InputError, MessageError
from mpcfed.protocol.machine import Machine
from mpcfed.protocol.messages import Body, Deal, SitOut, Task, as_body, encode, from_bitmap
from mpcfed.sharing.scheme import Randomness, Scheme, Share
from mpcfed.sharing.sections import SectionedScheme

TAG_BYTES = 16


class Dealing:
    """The shares that this site deals in one round, and those that it holds for the dealers."""

    def __init__(self, site: Machine, task: Task, scheme: Scheme | SectionedScheme) -> None:
        self._site, self._task, self._scheme = site, task, scheme
        self._task_digest = hashlib.sha256(b"".join(encode(task))).digest()
        self._size = task.size  # of the vector that is shared
        self.dealers = from_bitmap(task.dealers, site.parameters.sites)
        self.outstanding = set(self.dealers)  # those who have neither dealt nor sat out
        self.sat_out: dict[int, bool] = {}  # for each, whether it asks for the wide field
        self.tags: dict[int, bytes] = {}  # by dealer, for each share that has come
        self._shares: dict[int, Share] = {}  # by dealer, until they are added up
        self.sent: dict[int, Deal | SitOut] = {}  # by holder, for as long as it may need it again

    def deal(self, elements: Array, randomness: Randomness) -> None:
        """Share the elements among the holders. The shares overwrite them in memory."""
        if elements.size != self._task.size:
            raise InputError(f"the round adds up {self._task.size} elements, not {elements.size}")
        self._share(elements, randomness)

    def sit_out(self, *, wide: bool) -> None:
        """Tell the holders not to wait for this site, and whether the wide field would help."""
        message = SitOut(*self._task.binding, wide)
        self.sent = dict.fromkeys(self._site.other_holders, message)
        self.receive(self._site.index, message)
        self._site.send(self._site.other_holders, message)

    def receive(self, sender: int, message: Deal | SitOut) -> None:
        if isinstance(message, Deal) and sender not in self.tags:
            self._check_and_keep(sender, message)
            self._site.store(message.round, sender, self._site.index, message)
        elif isinstance(message, SitOut) and sender in self.dealers:
            self.sat_out[sender] = message.wide
            self.outstanding.discard(sender)

    def restore(self, dealer: int, holder: int, deal: Deal) -> None:
        """Take up a share that was stored before a restart."""
        if dealer == self._site.index:
            self.sent[holder] = deal
        if holder == self._site.index:
            self._check_and_keep(dealer, deal)

    def digest(self, members: frozenset[int]) -> bytes | None:
        """Identify the members' dealings. Returns None until a share has come from each."""
        if not members <= self.tags.keys():
            return None
        tags = [self.tags[member] for member in sorted(members)]
        return hashlib.sha256(self._task_digest + b"".join(tags)).digest()

    def take_share_of_sum(self, members: frozenset[int]) -> Array:
        """Add up and forget the shares of exactly these dealers. A second sum would leak."""
        shares = [self._shares.pop(member) for member in members]
        return self._scheme.add_elements(shares, self._size)

    def _share(self, elements: Array, randomness: Randomness) -> None:
        site, tag = self._site, randomness(TAG_BYTES)
        shares = self._scheme.share_in_place(elements, site.index, randomness)
        for holder, share in zip(sorted(site.parameters.holders), shares, strict=True):
            content = share.content
            body = content if isinstance(content, bytes) else as_body(content)
            self._hand_over(holder, tag, body, seeded=isinstance(content, bytes))
            if holder == site.index:
                self._keep(holder, tag, share)

    def _hand_over(self, holder: int, tag: bytes, body: Body, *, seeded: bool) -> Deal:
        """Store a holder's share, and send it unless the holder is this site."""
        site, task = self._site, self._task
        deal = self.sent[holder] = Deal(*task.binding, self._task_digest, tag, seeded, body)
        site.store(task.round, site.index, holder, deal)
        if holder != site.index:
            site.send([holder], deal)
        return deal

    def _check_and_keep(self, dealer: int, deal: Deal) -> None:
        is_expected = deal.task == self._task_digest and dealer in self.dealers
        if not is_expected or len(deal.tag) != TAG_BYTES:
            raise MessageError("the share is not for this round's task")
        if deal.seeded and len(deal.body) not in (0, SEED_BYTES):
            raise MessageError("the seed has the wrong length")
        columns = self._scheme.columns(self._task.size)
        content = bytes(deal.body) if deal.seeded else self._scheme.read(deal.body, columns)
        self._keep(dealer, deal.tag, Share(content))

    def _keep(self, dealer: int, tag: bytes, share: Share) -> None:
        self.tags[dealer], self._shares[dealer] = tag, share
        self.outstanding.discard(dealer)
