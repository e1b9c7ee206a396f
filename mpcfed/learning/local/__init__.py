"""The work that one site does on its own rows."""
