"""What the product makes of a test vector of the proof of a norm."""

from hashlib import sha256
from itertools import count
from types import SimpleNamespace

import numpy as np

from mpcfed import Field
from mpcfed.proof.challenges import query_points
from mpcfed.proof.claim import Claim
from mpcfed.proof.dealer import body_of, prove
from mpcfed.proof.verdict import judge
from mpcfed.sharing.shamir import Shamir
from mpcfed.tools.evidence.lying_dealers import beyond_the_bound
from mpcfed.tools.evidence.proof_trials import checks_of


def proofs(given):
    case, field, draws = SimpleNamespace(**given), Field.WIDE, count()
    scheme = Shamir(field, len(case.holders), case.colluders, packing=case.packing)
    context = bytes.fromhex(case.context)
    claim = Claim(scheme.among(case.holders), case.liars, case.size, case.bound, context)
    elements = field.from_signed(np.append(np.resize(case.values, case.size), case.bit))
    deal = beyond_the_bound if given.get("cheats") else prove
    dealt = deal(claim, case.dealer, elements, lambda _: sha256(bytes([next(draws)])).digest())
    if (holder := given.get("false_blind")) is not None:
        dealt.proofs[holder] = bytes([dealt.proofs[holder][0] ^ 255]) + dealt.proofs[holder][1:]
    checks = checks_of(claim, case.dealer, dealt, case.named)
    for holder in given.get("false_checks", []):
        checks[holder][:1] = field.add(checks[holder][:1], 1)
    verdict = judge(claim, case.dealer, dealt.tag, checks)
    shares = {holder: body_of(share) for holder, share in dealt.shares.items()}
    hashed = {
        name: {str(holder): sha256(data).hexdigest() for holder, data in by_holder.items()}
        for name, by_holder in {"shares": shares, "proofs": dealt.proofs, "checks": checks}.items()
    }
    said = {"outcome": verdict.outcome.value, "suspects": sorted(verdict.suspects)}
    return {"tag": dealt.tag.hex(), "points": query_points(claim, dealt.tag)} | hashed | said
