"""The round as state machines, with no I/O and no clock. protocols/README.md describes it."""
