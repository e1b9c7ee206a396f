"""An ordinary training loop made federated by five lines, which also survives a crash.

    python examples/own_loop.py FOLDER       at each site
    mpcfed coordinator FOLDER                at the coordinator

The data is synthetic: points near a plane, different at each site.
"""

import sys

import torch

import mpcfed  # 1

torch.manual_seed(0)  # every site must begin from the same weights
model = torch.nn.Linear(3, 1)
torch.seed()
inputs = torch.randn(200, 3)
targets = inputs @ torch.tensor([[2.0], [-1.0], [0.5]]) + 0.1 * torch.randn(200, 1)
optimiser = torch.optim.SGD(model.parameters(), lr=0.2)

with mpcfed.connect(sys.argv[1], weight=len(inputs)) as federation:  # 2
    first, latest = federation.resume(like=model.state_dict())  # 3
    model.load_state_dict(latest or model.state_dict())  # 4
    for _ in range(first, 20):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimiser.step()
        model.load_state_dict(federation.average(model.state_dict()))  # 5

print(model.weight[0].tolist())
