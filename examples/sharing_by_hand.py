"""Five sites add up their vectors with the parts that the protocol is made of."""

from mpcfed import Field, FixedPoint, Shamir

vectors = [[0.5, -1.25], [0.25, 0.0], [-0.125, 1.0], [1.0, 0.5], [0.0, -0.5]]
codec = FixedPoint(Field.NARROW, terms=5)
scheme = Shamir(Field.NARROW, sites=5, colluders=2, packing=2)

# Each site deals a share to each. Any two shares of a vector say nothing about it.
dealings = [scheme.share(codec.encode(vector), dealer) for dealer, vector in enumerate(vectors)]

# Each adds up what it was dealt, which gives it a share of the sum. Site 3 has dropped out.
sums = {site: scheme.add([shares[site] for shares in dealings], size=2) for site in (0, 1, 2, 4)}

print(codec.decode(scheme.reconstruct(sums, size=2)).tolist())
