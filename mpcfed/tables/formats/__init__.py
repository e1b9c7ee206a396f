"""A reader for each file format. `reading.py`, beside this package, chooses among them."""
