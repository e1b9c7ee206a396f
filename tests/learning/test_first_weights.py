import os
import subprocess
import sys

import pytest
import torch

from mpcfed.learning.local.custom import portable_draws

PROGRAM = """
import contextlib, torch
from torch import nn
from mpcfed.learning.local.custom import portable_draws
from mpcfed.learning.models.weights import model_digest
for context in contextlib.nullcontext(), portable_draws():
    torch.manual_seed(0)
    with context:
        model = nn.Sequential(nn.Conv2d(3, 64, 3), nn.Embedding(99, 33), nn.LSTM(9, 17))
        model.token = nn.Parameter(torch.randn(1, 640))
        model.place = nn.Parameter(nn.init.trunc_normal_(torch.empty(640), std=0.02))
        model.head = nn.Parameter(nn.init.kaiming_normal_(torch.empty(64, 64)))
    print(model_digest(model.state_dict()))
"""


@pytest.mark.slow
def test_first_weights_are_the_same_with_and_without_vector_units():
    def digests(**variables):
        command = [sys.executable, "-c", PROGRAM]
        return subprocess.check_output(command, env=os.environ | variables).split()

    (usual, portable), (scalar, portable_scalar) = digests(), digests(ATEN_CPU_CAPABILITY="default")
    if usual == scalar:
        pytest.skip("torch's own draws are the same on this processor")
    assert portable == portable_scalar


def test_the_draws_keep_their_distributions_and_torch_is_left_as_it_was():
    before = torch.Tensor.normal_, torch.Tensor.uniform_, torch.randn
    torch.manual_seed(0)
    with portable_draws():
        normal, uniform = torch.empty(40_000).normal_(3, 2), torch.empty(40_000).uniform_(-1, 5)
        assert torch.randn(2, 3, requires_grad=True, dtype=torch.float64).shape == (2, 3)
        assert not torch.equal(torch.randn(4), torch.randn(4))
    assert [float(normal.mean()), float(normal.std())] == pytest.approx([3, 2], abs=0.04)
    assert [float(uniform.min()), float(uniform.max())] == pytest.approx([-1, 5], abs=0.01)
    assert before == (torch.Tensor.normal_, torch.Tensor.uniform_, torch.randn)
