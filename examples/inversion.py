"""Rebuilds a training image from one site's plain update, and tries the same on a share of it.

    python examples/inversion.py inversion.png

The site takes one step on one of scikit-learn's handwritten digits, the easiest case to invert.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

from mpcfed import Field, FixedPoint, Shamir

PIXELS, UNITS, TRIES = 64, 32, 8
images, labels = load_digits(return_X_y=True)
images = images / 16


def first_layer(model):
    return np.vstack([model.coefs_[0], model.intercepts_[0]]).reshape(-1)


def update_from(row):
    model = MLPClassifier((UNITS,), solver="sgd", momentum=0, alpha=0, random_state=0)
    model.partial_fit(images[-200:], labels[-200:], classes=range(10))  # the common model
    before = first_layer(model)
    return first_layer(model.partial_fit(images[[row]], labels[[row]])) - before


def share_of(update):
    """What site 2 gets from site 0 among four sites by default, repeated to the update's length."""
    codec, scheme = FixedPoint(terms=4), Shamir(Field.NARROW, sites=4, colluders=1, packing=2)
    share = scheme.share(codec.encode(update), dealer=0)[2]
    return np.resize(codec.decode(share.content), update.size)


def invert(update):
    """A unit's weights change by the image times the change in its bias, so divide that out."""
    *weights, biases = update.reshape(PIXELS + 1, UNITS)
    return weights @ biases / (biases @ biases)


updates = [update_from(row) for row in range(TRIES)]
rows = {
    "the site's\nimage": images[:TRIES],
    "from its\nplain update": [invert(update) for update in updates],
    "from a share\nof that update": [invert(share_of(update)) for update in updates],
}
figure = Figure(figsize=(7.5, 2.6), layout="constrained")
for (title, pictures), axes in zip(rows.items(), figure.subplots(len(rows), TRIES), strict=True):
    axes[0].set_ylabel(title, rotation=0, ha="right", va="center")
    for picture, ax in zip(pictures, axes, strict=True):
        ax.imshow(picture.reshape(8, 8), cmap="gray_r")
        ax.set(xticks=[], yticks=[])
figure.savefig(sys.argv[1] if sys.argv[1:] else "inversion.png", metadata={"Software": None})

print("Mean correlation with the image:")
for title, pictures in list(rows.items())[1:]:
    correlations = [np.corrcoef(picture, images[row])[0, 1] for row, picture in enumerate(pictures)]
    print(f"{np.mean(correlations):6.3f}", *title.split())
