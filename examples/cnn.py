"""Your own model and data: a CNN with BatchNorm, on scikit-learn's 8 by 8 digits.

    mpcfed simulate --factory examples/cnn.py:make --sites 3 --rounds 10 --out OUT

A real site names the factory in its site.toml, and would read its own files from `context.data`.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

import mpcfed


def make(context: mpcfed.Context) -> mpcfed.Custom:
    digits, own = load_digits(), slice(context.index, None, context.sites)
    images = torch.tensor(digits.images[own], dtype=torch.float32)[:, None] / 16
    labels = torch.tensor(digits.target[own])
    cut = len(labels) * 4 // 5
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 10),
    )
    training = TensorDataset(images[:cut], labels[:cut])
    return mpcfed.Custom(model, training, TensorDataset(images[cut:], labels[cut:]), classes=10)
