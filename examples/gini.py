"""How unevenly are the patients of several hospitals spread over districts? Only that is opened.

    python examples/gini.py                          all sites in this process
    python examples/gini.py FOLDER                   at each site, beside `mpcfed coordinator`
    mpcfed bench --operation examples/gini.py:case   what it costs

The counts are synthetic.
"""

import sys

import numpy as np

import mpcfed

BOUNDS = 0, 1000  # of one site's count for one district


def gini(counts):
    """The Gini coefficient is half the mean difference of two districts, over the mean count."""
    differences = abs(counts[:, None] - counts)
    return np.round(differences.sum() / (2 * len(counts) * counts.sum()), 3)


def case(site, size):
    """Make up one site's counts for `size` districts, and return the arguments of its call."""
    counts = np.random.default_rng(site).poisson(np.linspace(5, 200, size))
    return gini, counts, BOUNDS


if __name__ == "__main__":
    if folder := sys.argv[1:]:
        with mpcfed.connect(*folder) as federation:
            site = federation.sites.index(federation.name)
            print(federation.compute(*case(site, 10)))
    else:
        counts = [case(site, 10)[1] for site in range(3)]
        print(f"secure: {mpcfed.secure_compute(gini, counts, BOUNDS)}")
        print(f"joined: {gini(sum(counts))}")
