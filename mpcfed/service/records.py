"""What a party keeps about each job, and about all of them together."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel

from mpcfed.errors import InputError
from mpcfed.service.documents import short_id
from mpcfed.service.notes import Stance

BY_POLICY = "the policy in site.toml"
MOST_ATTEMPTS = 10  # at an exact question


class JobOutcome(StrEnum):
    """How a job has ended, as one party sees it."""

    DONE = "done"
    DECLINED = "declined"  # too many sites declined, or this one did
    CANCELLED = "cancelled"
    FAILED = "failed"
    MISSED = "missed"  # the others have finished it without this site


class Summary(BaseModel):
    """What a party has made of a job's document, without looking at its table."""

    sentences: list[str] = []  # the statement that the operator approves
    columns: list[str] = []
    cautions: list[str] = []  # no policy approves a job that has any
    on_trust: list[str] = []  # nor one with any of these, unless it trusts the other sites
    epsilon: float | None = None  # None if its figures are exact
    has_larger_delta: bool = False  # than the one in site.toml
    is_stored: bool = False  # after a stop it goes on from where it was, and does not begin anew
    is_change: bool = False  # of the roster or the schema
    excused: str | None = None  # the party whose lost key a change replaces, which cannot answer
    leaver: str | None = None  # the site that a change removes, which cannot block it

    @property
    def is_exact(self) -> bool:
        return self.epsilon is None and not self.is_change


class JobRecord(BaseModel):
    """A party's account of one job, which is saved before anybody is told of a change to it."""

    format: Literal[1] = 1
    id: str
    kind: str
    federation: str
    proposer: str
    asked_by: str
    note: str = ""
    named: list[str]  # the sites whose rows the job asks for
    received: float
    answer_by: float
    summary: Summary
    stance: Stance = Stance.ASKED
    decided_by: str = ""  # this party's user, or BY_POLICY
    decided: float | None = None
    answers: dict[str, Stance] = {}  # the other parties' stances before the job ended
    sites: list[str] = []  # among whom it runs, or has run
    attempts: int = 0  # those in which this site may have sent something
    outcome: JobOutcome | None = None
    ended: float | None = None
    remark: str = ""  # why it is held or has ended. It never leaves this party.

    @property
    def short_id(self) -> str:
        return short_id(self.id)

    @property
    def state(self) -> str:
        return str(self.outcome or self.stance)

    @property
    def is_declined(self) -> bool:
        """Whether this site has chosen to take no part, which is final."""
        return self.stance in (Stance.ASIDE, Stance.DECLINED)

    @property
    def most_attempts(self) -> int:
        """A question with noise has a single attempt, since each would spend privacy."""
        return MOST_ATTEMPTS if self.summary.is_exact else 1

    def replaces_proposer_of(self, other: JobRecord) -> bool:
        """Whether this change removes the site that proposed the other, or gives it a new key."""
        return self is not other and other.proposer in (self.summary.leaver, self.summary.excused)

    def require_open(self) -> None:
        if self.outcome:
            raise InputError(f"job {self.short_id} has already ended: {self.outcome}")


class Memory(BaseModel):
    """What a party must remember beyond single jobs."""

    format: Literal[1] = 1
    attempt: str = ""  # the last that it entered, which it never enters again
    last_stored: str | None = None  # the job whose run is in the store
    may_be_left_out: list[str] = []  # the sites whose last position gave that consent
    # The sets of sites behind its exact answers, whose differences have been consented to.
    settled: list[list[str]] = []
    # Its operator has accepted that the others gave exact answers without this site.
    accepts_difference: bool = False
    # Before its first exact answer, it let the others go on with an exact job without it.
    has_stood_aside: bool = False
    epsilon_by_policy: float = 0  # the sum over what a policy without `most_epsilon` has approved
    made_change: str | None = None  # the last change that was written to federation.toml
