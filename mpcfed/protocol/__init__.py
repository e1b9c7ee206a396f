"""The round as state machines, with no I/O and no clock. See protocols/specification.md."""
