"""Models: how they are built, fed, saved, and used on new rows."""
