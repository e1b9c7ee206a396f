"""A factory whose model has every kind of tensor that is easy to average wrongly."""

import torch
from torch import nn
from torch.utils.data import TensorDataset

import mpcfed


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.norm = nn.BatchNorm1d(4)
        self.first, self.tied = nn.Linear(4, 4), nn.Linear(4, 4)
        self.tied.weight = self.first.weight
        self.half_head, self.brain_head = nn.Linear(4, 2).half(), nn.Linear(4, 2).bfloat16()
        self.gain = nn.Parameter(torch.tensor(1.0))
        self.unused = nn.Parameter(torch.ones(2))
        self.register_buffer("mask", torch.tensor([True, False, True, True]))
        self.register_buffer("barrier", torch.tensor([0, -torch.inf]))

    def forward(self, x):
        x = self.tied(self.first(self.norm(self.frozen(x))).relu()) * self.mask
        return self.gain * (
            self.half_head(x.half()).float() + self.brain_head(x.bfloat16()).float()
        )


def make(context):
    model = Awkward()
    rows = (33, 64, 100)[context.index]
    inputs = 30 * torch.randn(rows, 4, generator=torch.Generator().manual_seed(context.index))
    data = TensorDataset(inputs, (inputs[:, 0] > 0).long())
    return mpcfed.Custom(model, data, data, classes=2)
