"""Where sites may lie, a site that stops the run takes all other sites with it.

Otherwise a liar could send something false to one honest site alone, and the rest would go on
without that one, as they do without a site that has crashed.
"""

from collections import Counter
from collections.abc import Iterable

from mpcfed.errors import LieError, MessageError, RunError, SitesGoneError
from mpcfed.protocol.machine import Machine
from mpcfed.protocol.messages import Alarm, Binding, from_bitmap, to_bitmap


def accusation(site: Machine, what: str, suspects: Iterable[int] = ()) -> LieError:
    """Return the error for something false. The suspects must be none, or include a liar."""
    others = frozenset(suspects) - {site.index}
    names = site.parameters.name(*others)
    if not others:
        return LieError(f"{what}. The evidence does not show who has lied")
    return LieError(f"{what}: {'at least one of ' * (len(others) > 1)}{names} has lied", others)


class Alarms:
    """Sends this site's alarm, and stops the run on those of the others."""

    def __init__(self, site: Machine) -> None:
        self._site = site
        self.heard: dict[int, frozenset[int]] = {}  # whom each sender suspects
        self._stop_time: float | None = None

    def sound(self, binding: Binding, error: RunError) -> None:
        """Tell the other sites that this one stops with the error."""
        site = self._site
        if not isinstance(error, LieError):
            error.suspects = frozenset()  # a liar can make an honest site look silent or at fault
        site.send(site.others, Alarm(*binding, to_bitmap(error.suspects)))

    def receive(self, sender: int, alarm: Alarm) -> None:
        parameters = self._site.parameters
        if not parameters.liars:
            raise MessageError("an Alarm is only for a federation that allows for liars")
        self.heard.setdefault(sender, from_bitmap(alarm.suspects, parameters.coordinator + 1))

    def advance(self) -> None:
        """Stop the run, after a wait in which this site may find better evidence of its own."""
        site, parameters = self._site, self._site.parameters
        if self._stop_time is None:
            self._stop_time = site.now + parameters.deadlines.silence / 4
        if not site.passed(self._stop_time):
            return
        counts = Counter(s for sender, s in self.heard.items() if sender in parameters.holders)
        believed = [s for s, count in counts.items() if s and count > parameters.liars]
        if believed:  # one of those holders is honest
            suspects = believed[0]
        else:  # either the sender lies, or one of those that it suspects
            sender = max(self.heard, key=lambda each: bool(self.heard[each]))
            suspects = self.heard[sender] and self.heard[sender] | {sender}
        what = f"the run was stopped at {parameters.name(*self.heard)} (see the messages there)"
        raise accusation(site, what, suspects) if suspects else SitesGoneError(what)
