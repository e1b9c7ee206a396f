"""The audit of journals, `mpcfed audit FOLDER...`. protocols/journal.md lists its rules."""
