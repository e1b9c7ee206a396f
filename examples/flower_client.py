"""A Flower `NumPyClient`, moved over: `main` takes the place of the server and its FedAvg.

    python examples/flower_client.py FOLDER 1/3   at the first of three sites, and so on
    mpcfed coordinator FOLDER                     at the coordinator

The client is unchanged. It may go on deriving from `flwr.client.NumPyClient`, which adds nothing
that is used here. Each site has a part of scikit-learn's digits.
"""

import json
import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier

import mpcfed

ROUNDS = 8


class DigitsClient:
    def __init__(self, part, parts):
        pixels, digits = load_digits(return_X_y=True)
        pixels, digits = pixels[part::parts] / 16, digits[part::parts]
        self.train, self.test = (pixels[100:], digits[100:]), (pixels[:100], digits[:100])
        self.model = SGDClassifier("log_loss", learning_rate="constant", eta0=0.1, random_state=0)
        self.set_parameters([np.zeros((10, 64)), np.zeros(10)])

    def get_parameters(self, config):
        return [self.model.coef_, self.model.intercept_]

    def set_parameters(self, parameters):
        self.model.coef_, self.model.intercept_ = (array.copy() for array in parameters)

    def fit(self, parameters, config):
        self.set_parameters(parameters)
        self.model.partial_fit(*self.train, classes=np.arange(10))
        return self.get_parameters(config), len(self.train[1]), {}

    def evaluate(self, parameters, config):
        self.set_parameters(parameters)
        accuracy = self.model.score(*self.test)
        return 1 - accuracy, len(self.test[1]), {"accuracy": accuracy}


def main(folder, client):
    parameters = client.get_parameters({})
    with mpcfed.connect(folder, weight=len(client.train[1])) as federation:
        _, latest = federation.resume(model=parameters)
        parameters = latest.get("model", parameters)
        for number in federation.rounds(ROUNDS):
            parameters = federation.average(client.fit(parameters, {})[0], name="model")
            loss, rows, _ = client.evaluate(parameters, {})
            losses, rows = federation.sum([loss * rows, rows], name="loss")
            print(json.dumps({"round": number + 1, "loss": losses / rows}), flush=True)


if __name__ == "__main__":
    part, parts = map(int, sys.argv[2].split("/"))
    main(sys.argv[1], DigitsClient(part - 1, parts))
