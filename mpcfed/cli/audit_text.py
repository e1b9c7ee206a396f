"""Prints an audit of journals in plain words."""

from collections import Counter
from collections.abc import Iterable, Sequence

from mpcfed.cli.output import Event, print_table
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.tools.audit.findings import Finding
from mpcfed.tools.audit.journals import Audit

HOLDS = {
    "Hello": "the terms, and the site's weight",
    "Task": "names and shapes",
    "Deal": "a share of the update",
    "SitOut": "that the site does not deal",
    "Report": "whose shares a site holds",
    "Proposal": "a set of sites",
    "Vote": "a set of sites",
    "ProgramTask": "a program's digest",
    "Flight": "a step of a program, on shares",
    "OutputReport": "whether a holder has its outputs",
    "OutputProposal": "who opens the outputs",
    "OutputVote": "who opens the outputs",
    "Piece": "a share of the sum, or of outputs",
    "Slice": "a part of the sum, or of outputs",
    "Want": "a set of sites",
    "Fetch": "a round number",
    "Snapshot": "the common model or result",
    "Done": "the closing vote",
    "Roll": "all sites' weights",
    "ResultVote": "a digest and a part of the result",
    "Vouch": "a digest of the common state",
    "CheckedTask": "names, shapes and bounds",
    "Check": "a share of the tests of the proofs",
    "CheckReport": "whose proofs have failed",
    "CheckProposal": "who is left out",
    "CheckVote": "who is left out",
    "CheckedResultVote": "a digest and a part of the result",
    "Alarm": "whom a site suspects",
    "Leave": "why a party stops",
}


def print_audit(audit: Audit) -> None:
    for party in audit.parties:
        _print_party(party)
    if COORDINATOR in audit.absent and len(audit.parties) > 1:
        sent = (row for party in audit.parties for row in party["sent"])
        _print_traffic("these sites sent the coordinator", _with_coordinator(sent))
        print()
    if audit.absent:
        print(f"Not checked, for lack of their journals: {', '.join(audit.absent)}.")
    if len(audit.parties) > 1:
        print(f"{audit.matched:,} messages are alike in the sender's and the recipient's journal.")
    else:
        print("A journal that was wholly rewritten or cut short shows only beside another party's.")
    for found in audit.findings:
        _print_finding(found, audit)
    if not audit.findings:
        print("Passed: no gap, no edit and no broken rule was found.")


def _print_finding(found: Finding, audit: Audit) -> None:
    times = f" ({found.count:,} times)" if found.count > 1 else ""
    whom = f"for {found.party}" if found.party else f"between {_listed(found.between)}"
    print(f"FAILS {whom}: {found.rule.value}{times}")
    print("  " + ": ".join(filter(None, (found.where, found.detail))))
    if found.party is None:
        print("  Journals are not signed, and these do not show who is at fault.")
    elif found.witnesses:
        unheard = " Its own journal was not given." if found.party in audit.absent else ""
        print(f"  This rests on the word of {_listed(found.witnesses)}.{unheard}")


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _print_party(party: Event) -> None:
    name, unfinished = party["party"], party["starts"] - party["stops"]
    print(f"{name}: {party['lines']:,} lines, the first {party['witnessed']:,} witnessed by others")
    for terms in party["terms"]:
        thresholds = f"colluders {terms['colluders']}, dropouts {terms['dropouts']}"
        if "liars" in terms:
            thresholds += f", liars {terms['liars']}"
        if "holders" in terms:
            thresholds += f" among the holders {', '.join(terms['holders'])}"
        print(f"  Terms: {terms['protocol']}, {len(terms['sites'])} sites, {thresholds}")
    abrupt = f", of which {unfinished:,} with no stop (killed, or running)" if unfinished else ""
    print(f"  Starts: {party['starts']:,}{abrupt}")
    if name == COORDINATOR:
        _print_traffic("it saw", party["received"])
        print(
            f"  Its links carried {party['link_bytes']:,} bytes, any relayed ciphertext included."
        )
    else:
        print(f"  Rounds committed: {party['commits']:,}")
        if party["smallest_sum"]:
            print(f"  The fewest sites in a sum that it helped to open: {party['smallest_sum']}")
        for site, rounds in party["left_out"].items():
            print(f"  Rounds in which the proof of {site} failed: {rounds:,}")
        if to_sites := [row for row in party["sent"] if row["party"] != COORDINATOR]:
            sites = ", ".join(sorted({row["party"] for row in to_sites}))
            _print_traffic(f"left it for {sites}", to_sites)
        _print_traffic("left it for the coordinator", _with_coordinator(party["sent"]))
    if party["unstamped"]:
        print(f"  Messages that their senders did not stamp as recorded: {party['unstamped']:,}")
    for row in party["refused"]:
        print(f"  Refused {row['messages']:,} from {row['party']}: {row['cause']!r}")
    print()


def _with_coordinator(rows: Iterable[Event]) -> Iterable[Event]:
    return (row for row in rows if row["party"] == COORDINATOR)


def _print_traffic(title: str, rows: Iterable[Event]) -> None:
    messages, size = Counter[str](), Counter[str]()
    for row in rows:
        label = f"  {row['kind']}: {HOLDS.get(row['kind'], 'not in the protocol')}"
        messages[label] += row["messages"]
        size[label] += row["bytes"]
    print(f"  What {title}:{'' if size else ' nothing'}")
    if size:
        print_table(["", "messages", "bytes"], [(k, messages[k], size[k]) for k in size])
