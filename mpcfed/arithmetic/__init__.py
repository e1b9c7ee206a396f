"""Prime fields, their kernels, seed expansion and the encodings of numbers."""
