"""Commands that make results readable."""

from mpcfed.cli.explain import explain

COMMANDS = [explain]
