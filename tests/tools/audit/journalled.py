"""Real journals, written by the state machines on the simulator or by a script."""

import json
from collections import defaultdict
from functools import partial

from mpcfed.federation.folder import JOURNAL_FILE, Folder
from mpcfed.protocol.machine import Effects
from mpcfed.protocol.messages import Reason
from mpcfed.runtime.chain import FIRST_HEAD, next_head
from mpcfed.runtime.journal import Journal, unstamped
from mpcfed.tools.audit.journals import audit_journals
from mpcfed.tools.evidence.simulator import to_wire
from tests.helpers import library_folders
from tests.protocol.world import ProgramWorld, World, parameters_for


def findings(folders):
    """Each rule with the party that is blamed, or with the parties of a dispute."""
    return {(each.rule, each.party or each.between) for each in audit_journals(folders).findings}


def read_lines(folder):
    return [json.loads(line) for line in (folder / JOURNAL_FILE).read_bytes().splitlines()]


def forge(folder, lines):
    """Write these lines with numbers and heads that are right in themselves."""
    head, written = FIRST_HEAD, []
    for number, line in enumerate(lines, 1):
        fields = {name: value for name, value in line.items() if name != "head"} | {"n": number}
        text = json.dumps(fields, separators=(",", ":"))[:-1].encode()
        head = next_head(head, text)
        written.append(b'%s,"head":"%s"}\n' % (text, head.hex().encode()))
    (folder / JOURNAL_FILE).write_bytes(b"".join(written))


class JournalledWorld(World):
    """Calls each party's journal where the driver does."""

    def __init__(self, root, sites=4, protocol="shamir", paths=None, chosen=None, **options):
        super().__init__(chosen or parameters_for(sites, protocol), **options)
        self.paths = paths or library_folders(root, sites, protocol=protocol)
        self.folders, self.journals = [Folder.load(path) for path in self.paths], {}
        self.tears = False  # whether a crash comes in the middle of writing the journal
        self._stamped = defaultdict(list)
        for party, disk in enumerate(self.disks):
            disk.apply = partial(self._store_and_write, party, disk.apply)

    def boot(self, party):
        if party in self.journals:
            self.journals[party]._chain.close()
        self.journals[party] = Journal(self.folders[party], self.disks[party].load()[0])
        super().boot(party)

    def deliver(self, sender, recipient, message):
        bare, body = to_wire(message)
        self.journals[recipient].read(sender, self._stamped[sender, recipient, bare].pop(), body)
        super().deliver(sender, recipient, message)

    def close(self):
        for party, journal in self.journals.items():
            if party in self.machines:
                journal.close(Reason.FINISHED, 0, 0)
            journal._chain.close()
        return self.paths

    def _store_and_write(self, party, store, effects):
        store(effects)
        path = self.paths[party] / JOURNAL_FILE
        before, outgoing = path.stat().st_size, self.journals[party].write(effects)
        send, downtime = self.crash_at.get(party, (0, None))
        if self.tears and 0 < send - self.sends[party] <= len(outgoing):
            self.crash_at[party] = self.sends[party] + 1, downtime
            with path.open("r+b") as file:  # later flights may have added no line
                file.truncate(self.random.randrange(before, max(path.stat().st_size, before + 1)))
            return
        for recipient, head, _ in outgoing:
            self._stamped[party, recipient, unstamped(head)].append(head)


class JournalledProgramWorld(JournalledWorld, ProgramWorld):
    pass


class Script:
    """Parties that send whatever they are told to, and record it truthfully."""

    def __init__(self, paths):
        self.paths, self.journals = paths, [Journal(Folder.load(path)) for path in paths]

    def send(self, sender, recipients, message):
        effects = Effects(sends=[([r for r in recipients if r != sender], message)])
        for recipient, head, body in self.journals[sender].write(effects):
            self.journals[recipient].read(sender, head, body)

    def close(self):
        for journal in self.journals:
            journal.close(Reason.FINISHED, 0, 0)
        return self.paths
