"""Everything that mpcfed raises on purpose. No message holds a share, seed or key."""

from collections.abc import Iterable


class Error(Exception):
    """The base of every error that mpcfed raises on purpose."""


class InputError(Error, ValueError):
    """An argument, a setting or a file of the caller's is wrong."""


class RangeError(InputError):
    """A value is not finite, or too large for its encoding."""


class NotFiniteError(RangeError):
    """A value is NaN or infinite, so no encoding would hold it."""


class OutOfStepError(Error):
    """The other sites have gone on past this call."""


class MessageError(Error):
    """Another party sent something that the protocol does not allow. The run goes on."""


class RunError(Error):
    """The run cannot go on at any site.

    `suspects` holds the numbers of the parties whose messages, or whose silence, showed the fault.
    It says where to look and proves nothing, since an honest site may pass on another's fault.
    """

    def __init__(self, message: str, suspects: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.suspects = frozenset(suspects)


class SitesGoneError(RunError):
    """The run cannot go on because of what happened at other sites."""


class LieError(RunError):
    """In a federation that allows for liars, a party has sent something false.

    Unless `suspects` is empty, at least one of them has lied, provided that no more sites lie than
    the federation allows for.
    """


class LocalError(Error):
    """This machine cannot do its part for now: a busy port, a full disk, a folder in use."""


class Problems:
    """Collects the errors of several `with` blocks, so that the user sees them all at once."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Error):
            self.found.append(str(error))
        return isinstance(error, Error)

    def raise_all(self) -> None:
        if self.found:
            raise InputError("\n".join(self.found))
