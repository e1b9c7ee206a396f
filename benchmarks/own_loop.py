"""What a call of `average` costs a site that trains ResNet-18 in its own loop. Linux only.

Three sites and a coordinator are real processes, with storage and the journal on. It fails if a
call takes more than 1 CPU second at a site, or adds more than 6 times the model to its memory.
"""

import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import torch
from page import make_parser, publish
from torch import nn

import mpcfed
from mpcfed.federation.folder import Folder
from mpcfed.jobs.heap import give_back_memory
from mpcfed.runtime.node import Node, coordinate
from mpcfed.simulation.loopback import write_folders

ROWS = {"a": 1200, "b": 3400, "c": 5000}
ROUNDS, WARM_UP = 7, 2
MOST_SECONDS, MOST_MEMORY = 1, 6
BRIGHTNESS = 100  # of the images, so that some running variances are large, as in real training


def convolution(inputs, outputs, size, stride=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.first = convolution(inputs, outputs, 3, stride)
        self.second = convolution(outputs, outputs, 3)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def resnet18():
    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    return nn.Sequential(
        convolution(3, 64, 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *map(Block, widths[:-1], widths[1:], strict=True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    )


def memory(key):
    return 1024 * int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def train(folder, rows):
    """Return the CPU seconds of each round but for training, the memory added, and samples."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, seconds, peaks, samples = resnet18(), [], [], []
    torch.manual_seed(rows)

    def step():
        start = time.thread_time()
        outputs = model(BRIGHTNESS * torch.randn(4, 3, 32, 32))
        model.zero_grad(set_to_none=False)
        nn.functional.cross_entropy(outputs, torch.randint(1000, (4,))).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.sub_(parameter.grad, alpha=0.01)
        return time.thread_time() - start

    step()
    with mpcfed.connect(folder, weight=rows) as federation:
        give_back_memory()  # or a call would gain by freeing what training has left
        before = memory("VmRSS")
        for _ in range(ROUNDS):
            start = time.process_time() + step()  # so the links' work during training counts
            own = model[-1].bias.tolist()
            Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
            model.load_state_dict(federation.average(model.state_dict()))
            seconds.append(time.process_time() - start)
            peaks.append(memory("VmHWM") - before)
            samples.append((own, model[-1].bias.tolist()))
    size = sum(tensor.nbytes for tensor in model.state_dict().values())
    return seconds, max(peaks) / size, samples


def serve(folder):
    with Node(Folder.load(folder)) as node:
        coordinate(node)


def measure():
    with (
        tempfile.TemporaryDirectory(prefix="mpcfed-") as root,
        ProcessPoolExecutor(len(ROWS) + 1, multiprocessing.get_context("fork")) as pool,
    ):
        *folders, hub = write_folders(Path(root), {name: {} for name in ROWS}, {}).values()
        pool.submit(serve, hub)
        sites = pool.map(train, folders, ROWS.values())
        seconds, memories, samples = zip(*sites, strict=True)
    own, averaged = torch.tensor(samples, dtype=torch.float64).unbind(2)
    weights = torch.tensor(list(ROWS.values()), dtype=torch.float64) / sum(ROWS.values())
    expected = torch.tensordot(weights, own, 1).expand_as(averaged)
    torch.testing.assert_close(averaged, expected, rtol=0, atol=1e-6)
    return {
        "CPU s": max(median(each[WARM_UP:]) for each in seconds),
        "CPU s, first call": max(each[0] for each in seconds),
        "memory added / model": max(memories),
    }


if __name__ == "__main__":
    options = make_parser(__doc__).parse_args()
    figures = measure()
    publish("own-loop", [figures], options.write)
    if figures["CPU s"] > MOST_SECONDS or figures["memory added / model"] > MOST_MEMORY:
        sys.exit("a target is missed")
