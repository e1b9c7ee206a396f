"""A second implementation of the checked round of protocols/liars.md, in plain integers."""

from hashlib import sha256

from tests.specification import proof_oracle
from tests.specification.oracle import (
    WIDE,
    Transcript,
    add,
    agree,
    joined,
    open_rows,
    to_set,
    to_words,
    unhex,
)


class CheckedTranscript(Transcript):
    def __init__(self, given):
        super().__init__(given)
        self.dealt = {}

    def send_deals(self, i, party):
        task, holders, (*values, bit) = self.task, list(self.holders), party["elements"]
        named = [j for j in holders if not self.given["parties"][j]["does"].endswith("vanish")]
        claim = {"holders": holders, "colluders": task.colluders, "packing": task.packing}
        claim |= {"liars": self.given["liars"], "size": task.size - 1, "bound": task.bounds[str(i)]}
        claim |= {"context": task.digest.hex(), "dealer": i, "named": named}
        signed = [value - WIDE * (value > WIDE // 2) for value in values]
        dealt = self.dealt[i] = proof_oracle.deal(claim | {"values": signed, "bit": bit})
        self.tags[i] = dealt.tag
        for j in holders:
            fields = [*task.binding, task.digest, dealt.tag, len(dealt.proofs[j]) == 64]
            self.send(i, [j], "Deal", fields, dealt.sent[j] + dealt.proofs[j] + dealt.public)
        return dealt.shares


def has_failed(dealt):
    return proof_oracle.verdict(dealt.c, dealt.points, dealt.checks)[0] == "failed"


def answer(given):
    transcript = CheckedTranscript(given)
    agree(given, transcript)
    task, send, dealt = transcript.task, transcript.send, transcript.dealt
    present, members, named, wide, dealings = transcript.decision
    passed = [m for m in members if not has_failed(dealt[m])]
    if len(passed) < max(
        getattr(task, "corrupt_dealers", task.colluders) + 2, task.least - given["liars"]
    ):
        return "stopped"
    left_out, coordinator = to_set(set(members) - set(passed)), given["sites"]
    choice = [to_set(named), left_out]  # all reports come together, so all are witnesses
    send(coordinator, transcript.holders, "CheckProposal", [task.run, 0, *choice])
    for i in named:
        body = to_words(joined(dealt[m].checks[i] for m in members), WIDE)
        send(i, named, "Check", task.binding, body)
        send(i, [coordinator], "CheckReport", [task.run, 0, to_set(named), True, left_out])
        send(i, transcript.holders, "CheckVote", [*task.binding, *choice])

    sums = {i: add([dealt[m].shares[i] for m in passed], WIDE) for i in named}
    rows = open_rows(given, WIDE, sums)
    transcript.send_opening(sums, rows)
    transcript.decision = present, passed, named, wide, dealings
    transcript.result_vote = "CheckedResultVote", [left_out]
    total = [*joined(row[:-1] for row in rows)[: task.size - 1], rows[0][-1]]
    played = transcript.ending_with(total)
    for message in played["messages"]:
        message[-1] = sha256(unhex(message[-1])).hexdigest()
    return played
