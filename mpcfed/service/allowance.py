"""Limits how many jobs another site can leave at this one without having them approved."""

from collections import Counter

DAILY_ALLOWANCE = 500  # for each proposer. Each megabyte of a job counts as a further job.
_DAY = 86400


class Allowance:
    def __init__(self) -> None:
        self._unapproved: Counter[str] = Counter()
        self._day = 0

    def is_used_up(self, proposer: str) -> bool:
        return self._unapproved[proposer] >= DAILY_ALLOWANCE

    def use(self, proposer: str, size: int) -> None:
        """Count a job of this many bytes."""
        self._unapproved[proposer] += 1 + (size >> 20)

    def give_back(self, proposer: str) -> None:
        """Stop counting a job, since it has been approved."""
        self._unapproved[proposer] = max(self._unapproved[proposer] - 1, 0)

    def advance(self, now: float) -> None:
        if (day := int(now // _DAY)) != self._day:
            self._day, self._unapproved = day, Counter()
