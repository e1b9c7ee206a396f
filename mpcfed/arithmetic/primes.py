"""The two Mersenne primes. They stand apart from the kernels, which are slow to load."""

NARROW_PRIME = 2**31 - 1
WIDE_PRIME = 2**61 - 1
