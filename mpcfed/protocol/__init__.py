"""The state machines of a site and of the coordinator, with no I/O and no clock.

Begin with phases.py for a round, and site.py for a run. protocols/specification.md defines both.
"""
