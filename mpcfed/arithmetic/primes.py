"""The primes of the usual fields. They stand apart from the kernels, which are slow to load."""

lazy from sympy import prevprime

NARROW_PRIME = 2**31 - 1
WIDE_PRIME = 2**61 - 1
MAX_GAP = 2**11  # the kernels reduce modulo 2**31 - c and 2**61 - c for any smaller c

# Each Mersenne prime and those next below it. They are listed because SymPy is slow to import.
LISTED_PRIMES = {
    NARROW_PRIME: tuple(2**31 - gap for gap in (1, 19, 61, 69, 85, 99, 105, 151)),
    WIDE_PRIME: tuple(2**61 - gap for gap in (1, 31, 45, 229, 259, 283, 339, 391)),
}


def primes_from(first: int, count: int) -> tuple[int, ...]:
    """List `count` consecutive primes, going down from the prime `first`."""
    primes = LISTED_PRIMES.get(first, (first,))[:count]
    while len(primes) < count:
        primes += (int(prevprime(primes[-1])),)
    return primes
