"""The steps of DP-SGD at one site.

Each row's gradient is clipped by itself, and one that is not finite counts as zero.
"""

import copy
import warnings
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.validators import ModuleValidator
from torch import Tensor, nn

from mpcfed.errors import InputError
from mpcfed.learning.local.batches import default_loss, logits_of, map_tensors, rows_in, run_model
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.local.workload import Loss, Workload
from mpcfed.learning.models.weights import padding_rows, trainable
from mpcfed.privacy.noise import SecureRandom

_MARGIN = 1e-6  # Opacus adds the same to each norm


class PrivateSGD:
    """Computes sums of clipped gradients over secret samples of a site's rows.

    A gradient is a flat float32 vector, in the order of the trainable parameters.
    """

    def __init__(self, workload: Workload, clip: float) -> None:
        self._workload, self._clip, self._random = workload, clip, SecureRandom()
        parameters = list(trainable(workload.model).values())
        sizes = [parameter.numel() for parameter in parameters]
        self._total = torch.zeros(sum(sizes), device=parameters[0].device)
        parts = zip(torch.split(self._total, sizes), parameters, strict=True)
        self._parts = [part.view_as(parameter) for part, parameter in parts]
        by_name = dict(zip(trainable(workload.model), self._parts, strict=True))
        self._padding = [by_name[name][row] for name, row in padding_rows(workload.model).items()]
        self._clipper: LayerClipper | OpacusClipper
        if isinstance(workload, TableWorkload) and self._total.is_cpu:
            self._clipper = LayerClipper(workload.model, self._random)
        else:
            self._clipper = OpacusClipper(workload.model, workload.loss)
        if not isinstance(workload, TableWorkload):
            for rows in 1, 2:  # so that a model that cannot be clipped fails before any charge
                inputs, targets = workload.examples(torch.zeros(rows, dtype=torch.int64))
                self._clipper.add_clipped(self._parts, inputs, targets, clip)

    def clipped_sum(self, rate: float) -> Tensor:
        """Return the sum over a fresh Poisson sample of the rows. The next call overwrites it."""
        self._total.zero_()
        return self._add_sample(rate)

    def noised_mean(self, rate: float, noise: float, expected_rows: float) -> list[Tensor]:
        """Return the noised mean gradient of each parameter, which the next call overwrites.

        An empty sample is noised like any other.
        """
        normal = torch.from_numpy(self._random.normal(len(self._total), np.float32))
        torch.mul(normal.to(self._total.device), noise * self._clip, out=self._total)
        self._add_sample(rate).div_(expected_rows)
        for row in self._padding:  # it has no gradient, and so needs no noise
            row.zero_()
        return self._parts

    def _add_sample(self, rate: float) -> Tensor:
        sample = self._random.poisson_sample(self._workload.rows, rate)
        limit = self._clipper.batch_limit
        for start in range(0, len(sample), limit):
            batch = self._workload.examples(torch.from_numpy(sample[start : start + limit]))
            self._clipper.add_clipped(self._parts, *batch, self._clip)
        return self._total


def require_no_leaks(model: nn.Module, loss: Loss) -> None:
    """Refuse layers that take in rows without noise, or tie rows together.

    Opacus's own validation lets some of them through.
    """
    names = [name for name, _ in model.named_buffers()]
    for name, module in model.named_modules():
        options = getattr(module, "max_norm", None), getattr(module, "scale_grad_by_freq", None)
        if isinstance(module, nn.modules.batchnorm._BatchNorm) or any(options):
            names.append(name)
    if names:
        raise InputError(
            f"differential privacy cannot cover {', '.join(map(repr, sorted(names)))}: buffers,"
            " BatchNorm and embeddings that rescale themselves take in rows without noise. Use"
            " GroupNorm or LayerNorm, and keep constants as frozen parameters"
        )
    if getattr(loss, "weight", None) is not None:
        raise InputError(
            "differential privacy takes the loss row by row, which undoes class weights"
        )


def clip_factors(norms: Any, clip: float) -> np.ndarray:
    """Return the factors that bring the norms within the clip, and 0 for one that is not finite."""
    return np.asarray(np.fmax(clip / np.maximum(norms + _MARGIN, clip), 0))


class LayerClipper:
    """Clips the gradients of a built-in model on a CPU.

    It works in NumPy, whose small operations cost less than torch's.

    A Linear layer's gradient for one row is the outer product of the gradient at its output and its
    input, so its norm is the product of theirs.
    """

    batch_limit = 4096  # rows at a time, for the sake of memory

    def __init__(self, model: nn.Sequential, random: SecureRandom) -> None:
        linears = [layer for layer in model if isinstance(layer, nn.Linear)]
        self._layers = [(m.weight.detach().numpy(), m.bias.detach().numpy()) for m in linears]
        self._dropout = max((m.p for m in model if isinstance(m, nn.Dropout)), default=0)
        self._random = random

    @np.errstate(all="ignore")
    def add_clipped(self, total: list[Tensor], inputs: Any, targets: Tensor, clip: float) -> None:
        """Add each row's clipped gradient to `total`, which has a tensor for each parameter."""
        activations, gates = [inputs.numpy()], []
        for weight, bias in self._layers[:-1]:
            hidden = activations[-1] @ weight.T + bias
            gates.append(self._gate(hidden))
            activations.append(hidden * gates[-1])
        weight, bias = self._layers[-1]
        gradients = [_loss_gradients(activations[-1] @ weight.T + bias, targets.numpy())]
        for (weight, _), gate in zip(self._layers[:0:-1], gates[::-1], strict=True):
            gradients.insert(0, gradients[0] @ weight * gate)
        layers = list(zip(gradients, activations, strict=True))
        norms = np.sqrt(sum(np.vecdot(g, g) * (np.vecdot(a, a) + 1) for g, a in layers))
        factors = clip_factors(norms, clip)
        if not factors.all():  # zero times NaN would still be NaN
            kept = factors > 0
            layers, factors = [(g[kept], a[kept]) for g, a in layers], factors[kept]
        for (g, a), weights, biases in zip(layers, total[::2], total[1::2], strict=True):
            g *= factors[:, None]
            weights.addmm_(torch.from_numpy(g.T), torch.from_numpy(a))
            biases.numpy()[:] += g.sum(axis=0)

    def _gate(self, hidden: np.ndarray) -> np.ndarray:
        """Return the factor that applies both ReLU and dropout.

        The mask is secret, since one from a public seed would tie each row to its place.
        """
        gate = (hidden > 0).astype(np.float32)
        if self._dropout:
            gate *= self._random.uniform(gate.size).reshape(gate.shape) > self._dropout
            gate /= 1 - self._dropout
        return gate


def _loss_gradients(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return each row's gradient by the outputs, of squared error or of cross-entropy."""
    if targets.dtype.kind == "f":
        return np.asarray(2 * (outputs - targets))
    chances: np.ndarray = np.exp(outputs - outputs.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    chances[np.arange(len(targets)), targets] -= 1
    return chances


def _embedding_gradients(layer: nn.Embedding | nn.EmbeddingBag, *given: Any) -> Any:
    """Return each row's gradient as Opacus does, which overlooks that padding has none."""
    gradients = GradSampleModule.GRAD_SAMPLERS[type(layer)](layer, *given)
    if layer.padding_idx is not None and layer.weight in gradients:
        gradients[layer.weight][:, layer.padding_idx] = 0
    return gradients


def _are_classes(targets: Any) -> bool:
    return isinstance(targets, Tensor) and targets.ndim == 1 and not targets.is_floating_point()


class OpacusClipper:
    """Clips the gradients of any model that Opacus supports."""

    batch_limit = 64

    def __init__(self, model: nn.Module, loss: Loss) -> None:
        if problems := ModuleValidator.validate(model.train(), strict=False):
            raise InputError(f"Opacus cannot train this model: {'; '.join(map(str, problems))}")
        # A twin with the same tensors, so that Opacus's hooks stay off the model itself.
        twin = copy.deepcopy(model)
        for own, original in zip(twin.parameters(), model.parameters(), strict=True):
            own.data = original.data
        for module in twin.modules():
            if getattr(module, "inplace", False):  # the hooks cannot bear it
                vars(module)["inplace"] = False
        self._parameters = [parameter for parameter in twin.parameters() if parameter.requires_grad]
        self._twin, self._loss = GradSampleModule(twin, loss_reduction="sum"), loss
        embeddings = dict.fromkeys([nn.Embedding, nn.EmbeddingBag], _embedding_gradients)
        self._twin.GRAD_SAMPLERS = GradSampleModule.GRAD_SAMPLERS | embeddings

    def add_clipped(self, total: list[Tensor], inputs: Any, targets: Any, clip: float) -> None:
        """Add each row's clipped gradient to `total`, which has a tensor for each parameter."""
        self._twin.zero_grad(set_to_none=True)
        outputs, rows = run_model(self._twin, inputs), rows_in(targets)
        if self._loss is default_loss and getattr(logits_of(outputs), "ndim", None) == 2:
            if getattr(outputs, "loss", None) is not None and not _are_classes(targets):
                raise InputError(
                    "under differential privacy a model's own loss is not used, since it is the"
                    " whole batch's. Cross-entropy takes its place only if each target is a"
                    " class's number, so return the logits alone and give mpcfed.Custom a `loss`"
                )
            outputs = logits_of(outputs)  # and never the model's own loss, which is the batch's
        if not isinstance(outputs, Tensor):
            raise InputError("under differential privacy, a model must return one tensor")
        # Row by row: a batch's own mean may divide by a count that any one row can change.
        each_row = [itemgetter(slice(i, i + 1)) for i in range(rows)]
        losses = [self._loss(row(outputs), map_tensors(row, targets)) for row in each_row]
        with warnings.catch_warnings():  # torch remarks on the hooks that Opacus sets
            warnings.filterwarnings("ignore", "Full backward hook")
            torch.autograd.backward(losses)
        samples = [getattr(parameter, "grad_sample", None) for parameter in self._parameters]
        used = [(t, sample) for t, sample in zip(total, samples, strict=True) if sample is not None]
        if any(len(sample) != rows for _, sample in used):
            raise InputError(
                "under differential privacy, every layer's input must keep the rows on its first"
                " axis, or parts of a row would be clipped in place of the whole"
            )
        used = [(tensor, sample.reshape(rows, -1).float()) for tensor, sample in used]
        norms = torch.stack([sample.norm(dim=1) for _, sample in used]).norm(dim=0)
        factors = torch.from_numpy(clip_factors(norms.cpu().numpy(), clip)).to(norms.device)
        for tensor, sample in used:
            tensor.view(-1).add_(factors @ sample.nan_to_num(0, 0, 0))
