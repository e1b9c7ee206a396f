"""Fixed features of images: a scattering transform, as Tramèr and Boneh (2021) use for privacy.

An image is filtered by Morlet wavelets of several sizes and directions. The magnitudes are filtered
once more by the larger wavelets, and all are averaged over the cells of a coarse grid. Nothing is
learnt, and an image's features depend on no other image, so they cost no privacy.
"""

import math
from functools import cache, reduce

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mpcfed.learning.plans.image import DIRECTIONS, FEATURE_NORM, Image
from mpcfed.tables.preprocessing import Preprocessing
from mpcfed.tables.schema import Schema

_WIDTH, _FREQUENCY = 0.8, 0.75 * math.pi  # of the smallest wavelet, in pixels
_BLUR = 0.4  # the deviation of a cell's average, in cells
_CENTRING = 0.8  # the rest of each mean stays, since it may be what tells the classes apart
_SOFTENING, _LEAST_NORM = 1e-4, 0.1  # so that rounding errors in blank parts are not blown up
_FAINT = 0.01  # an image with less of the usual contrast is nearly blank, and is not amplified
_BLOCK_PIXELS = 1 << 13  # which keeps the filtered images in the cache


class ImageFeatures(nn.Module):
    """Turns a table's scaled pixels into the inputs of the linear model. It has no weights."""

    def __init__(self, image: Image, schema: Schema, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.image, self.places = image, torch.tensor(image.places(schema))
        self._mean = torch.tensor(preprocessing.mean[: len(self.places)])
        self.scale = torch.tensor(preprocessing.scale[: len(self.places)])
        # The background is judged by the outermost pixels, of those that are not left out.
        y, x = np.divmod(self.places.numpy(), image.width)
        depth = np.minimum.reduce([y, x, image.height - 1 - y, image.width - 1 - x])
        order = np.lexsort((self.places.numpy(), depth, self.scale.numpy() == 0))
        count = min(2 * (image.height + image.width), max(int(self.scale.count_nonzero()), 1))
        self._rim = torch.from_numpy(order[:count])

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the features of images whose background is 0, as is a pixel that is left out."""
        pixels = inputs.float() * self.scale + self._mean
        pixels = (pixels - pixels[:, self._rim].median(dim=1, keepdim=True)[0]) * (self.scale > 0)
        least = _FAINT * float(self.scale.max()) or 1
        images = torch.empty_like(pixels)
        images[:, self.places] = pixels / pixels.abs().amax(dim=1, keepdim=True).clamp(min=least)
        return image_features(images.view(-1, *self.image), self.image).to(inputs.dtype)


def image_features(images: Tensor, image: Image) -> Tensor:
    """Return a row of features for each image, which has float32 pixels on a background of 0."""
    features = images.new_zeros(len(images), image.features)
    size = max(_BLOCK_PIXELS // math.prod(image), 1)
    for start in range(0, len(images), size):
        channels = _scattered(images[start : start + size], image)
        features[start : start + size] = _normalised(channels, image)
    return features


def _scattered(images: Tensor, image: Image) -> Tensor:
    """Return the transform by image, channel, and the row and column of the cell."""
    # Filtering wraps around, so a blank margin of one cell parts the opposite edges.
    height, width = ((cells + 1) * image.cell for cells in image.grid)
    top, left = (height - image.height) // 2, (width - image.width) // 2
    margins = left, width - image.width - left, top, height - image.height - top
    padded = functional.pad(images, margins)[:, None]
    first = _filtered(padded, range(image.scales))
    # Magnitudes of scale j are 2**j times coarser, so there a wavelet's scale is j less.
    second = [_filtered(each, range(1, image.scales - j)) for j, each in enumerate(first[:-1])]
    channels = [padded, *first, *(each for group in second for each in group)]
    return torch.cat([_averaged(each, image) for each in channels], dim=1)


def _filtered(channels: Tensor, scales: range) -> list[Tensor]:
    """Return for each scale the magnitudes in all directions, at every 2**scale-th pixel."""
    spectra, found = torch.fft.fft2(channels)[:, :, None], []
    for scale in scales:
        product = (spectra * _wavelets(*channels.shape[2:], scale)).flatten(1, 2)
        # Folding a spectrum keeps only every so-manyth pixel of its image.
        rows = reduce(torch.add, torch.chunk(product, 2**scale, dim=2))
        folded = reduce(torch.add, torch.chunk(rows, 2**scale, dim=3))
        waves = torch.fft.ifft2(folded)
        found.append((waves.real.square() + waves.imag.square()).sqrt_() / 4**scale)
    return found


@cache
def _wavelets(height: int, width: int, scale: int) -> Tensor:
    """Return the spectra of this scale's wavelets, which are twice as long as they are wide."""
    y, x = np.ix_(*(np.fft.fftfreq(size, 2**scale / size) for size in (height, width)))
    angles = np.pi * np.arange(DIRECTIONS)[:, None, None] / DIRECTIONS
    across, along = x * np.cos(angles) + y * np.sin(angles), y * np.cos(angles) - x * np.sin(angles)
    window = np.exp(-(across**2 + along**2 / 4) / (2 * _WIDTH**2))
    window /= window.sum(axis=(1, 2), keepdims=True)
    wave = np.exp(1j * _FREQUENCY * across)
    wavelets = window * (wave - (window * wave).sum(axis=(1, 2), keepdims=True))  # with a mean of 0
    return torch.from_numpy(np.fft.fft2(wavelets).real).to(torch.complex64)


def _averaged(channels: Tensor, image: Image) -> Tensor:
    sides = zip(channels.shape[2:], image.grid, strict=True)
    rows, columns = (_cell_weights(samples, cells, image.cell) for samples, cells in sides)
    return rows @ channels @ columns.T


@cache
def _cell_weights(samples: int, cells: int, cell: int) -> Tensor:
    """Return Gaussian weights for each cell, over the samples of one padded side."""
    places = np.arange(samples) * (cells + 1) / samples + 0.5 / cell
    weights = np.exp(-(((places - np.arange(1, cells + 1)[:, None]) / _BLUR) ** 2) / 2)
    return torch.from_numpy(weights / weights.sum(axis=1, keepdims=True)).float()


def _normalised(channels: Tensor, image: Image) -> Tensor:
    """Take out most of what all images have in common, judging by each image alone.

    What they share would fill each clipped gradient, and its pooled mean would cost privacy. So
    each cell loses most of its mean over the directions, and each channel most of its own mean.
    """
    roots = channels / (channels.abs() + _SOFTENING).sqrt()
    first, second = [DIRECTIONS] * image.scales, [DIRECTIONS**2] * math.comb(image.scales, 2)
    groups = torch.split(roots, [1, *first, *second], dim=1)
    roots = torch.cat([each - _CENTRING * each.mean(dim=1, keepdim=True) for each in groups], dim=1)
    centred = roots - _CENTRING * roots.mean(dim=(2, 3), keepdim=True)
    return FEATURE_NORM * functional.normalize(centred.flatten(1), eps=_LEAST_NORM)
