"""Three sites multiply shared numbers with a triple, as in equation 4.9 of Quach's thesis (2021).

Whoever deals the triple could work out the factors. Programs need no such dealer: they reshare.
"""

import secrets
from functools import reduce

from mpcfed import Additive, Field

field = Field.WIDE
scheme = Additive(field, sites=3, seeded=False)


def share(vector):
    """Returns a row of elements for each site. The rows add up to the vector."""
    return [each.content for each in scheme.share(vector)]


def reveal(rows):
    return reduce(field.add, rows)


x, y = share([6, 25]), share([7, 40])

# A dealer shares random a and b, and their product. A triple may be used only once.
triple = [[secrets.randbelow(field.prime) for _ in range(2)] for _ in "ab"]
a, b, ab = map(share, [*triple, field.multiply(*triple)])

# These two are opened. They say nothing about x and y, since a and b are uniform.
epsilon, delta = reveal(field.subtract(x, a)), reveal(field.subtract(y, b))

# x * y = ab + delta * a + epsilon * b + delta * epsilon. Each site computes its own row.
z = field.add(ab, field.add(field.multiply(delta, a), field.multiply(epsilon, b)))
z[0] = field.add(z[0], field.multiply(delta, epsilon))  # only one site adds the public term

print(reveal(z).tolist())
