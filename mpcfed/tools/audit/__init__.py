"""`mpcfed audit FOLDER...`: the rules are listed in protocols/journal.md."""
