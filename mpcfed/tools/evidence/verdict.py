"""A claim, and the check that bears it out."""

from collections.abc import Callable
from typing import NamedTuple

from mpcfed.errors import Error


class ClaimVerdict(NamedTuple):
    claim: str
    holds: bool
    detail: str


class RefutedError(Error):
    """What a check saw contradicts its claim."""


class ClaimCheck(NamedTuple):
    claim: str
    run: Callable[[], str]  # says what it saw, or raises

    def verdict(self) -> ClaimVerdict:
        try:
            return ClaimVerdict(self.claim, True, self.run())
        except Error as error:
            return ClaimVerdict(self.claim, False, str(error))
        except Exception as error:  # faulty code is what an audit is for, so go on to the rest
            return ClaimVerdict(self.claim, False, f"the check met {type(error).__name__}: {error}")


class Checks(list[ClaimCheck]):
    """The checks of one module, in the order in which they are defined."""

    def claim(self, claim: str) -> Callable[[Callable[[], str]], None]:
        """Make a decorator that lists a function as the check of this claim."""
        return lambda run: self.append(ClaimCheck(claim, run))


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise RefutedError(otherwise)
