"""What a job opens, in the plain words that an operator approves and a report repeats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Statement:
    """Every text is a whole sentence. None depends on any site's rows."""

    purpose: str
    columns: Sequence[str]  # those that the job reads
    answer: Sequence[str]  # what it prints, and to whom if not to all sites
    # All else that the sites learn. A key is the name of an opened array, or a step's purpose.
    besides: Mapping[str, str] = field(default_factory=dict)
    rows: str = "It uses all rows."
    epsilon: float | None = None  # what it charges each site; None if its figures are exact
    # Why the rule alone may not protect people from this job. No policy approves one that has any.
    cautions: Sequence[str] = ()
    # The same, except that a policy with `trusts_other_sites` accepts these.
    on_trust: Sequence[str] = ()

    def sentences(self) -> list[str]:
        cost = "Its figures are exact, and it spends none of a site's epsilon."
        if self.epsilon is not None:
            cost = f"Its figures have noise, and it spends epsilon {self.epsilon:g} at each site."
        columns = [f"It reads the columns {', '.join(self.columns)}."] if self.columns else []
        opened = [*self.answer, *dict.fromkeys(self.besides.values())]
        return [self.purpose, *columns, self.rows, *opened, cost, *self.cautions, *self.on_trust]
