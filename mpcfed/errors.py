"""Everything that mpcfed raises on purpose. No message holds a share, seed or key."""


class Error(Exception):
    """The base of every error that mpcfed raises on purpose."""


class InputError(Error, ValueError):
    """An argument, a setting or a file of the caller's is wrong."""


class RangeError(InputError):
    """A value is not finite, or too large for its encoding."""


class MessageError(Error):
    """Another party sent something that the protocol does not allow. The run goes on."""


class RunError(Error):
    """The run cannot go on at any site."""


class LocalError(Error):
    """This machine cannot do its part for now: a busy port, a full disk, a folder in use."""
