"""How far to centre each element, learnt from draws of the warm-up.

The rest of the model is taken to observe `shift + multiplier * element` once, at some *target* and with some
*precision*. Together with its prior, that gives the element a normal conditional, and the sampler moves its
standard score. So an element is non-centred while its scale is small beside what the data can tell, and
centred while it is large (Papaspiliopoulos, Roberts and Sköld's partial non-centring). A poor guess costs
time, and never changes the posterior.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

# The rows of a chain's weights. The turn is the pass that maps an element, or 0 if it is left as written.
TURN, PRECISION, TARGET = range(3)

_FURTHEST_TARGET = 3.0  # from the draws, in standard deviations of the observation


class Reading(NamedTuple):
    """Of an element at one point. Each figure is staged, or else an array of shape (draw, element)."""

    location: Any
    scale: Any
    shift: Any
    multiplier: Any
    score: Any  # the derivative of its log prior
    pull: Any = math.nan  # in a latent field: that of the rest of the model, by what it observes


READINGS = len(Reading._fields)
MET, GRADIENT, ROWS = range(READINGS, READINGS + 3)  # the rows of readings that follow those


def conditional(reading: Reading, precision: Any, target: Any) -> tuple[Any, Any]:
    """The mean and standard deviation of an element, given all that was revealed before it."""
    location, scale, shift, multiplier = reading[:4]
    spread = scale * multiplier
    share = 1 / (1 + precision * spread * spread) ** 0.5
    sd = scale * share
    return location + sd * (share * spread * precision) * (target - shift - multiplier * location), sd


class Fitted(NamedTuple):
    """Each has a figure for each element."""

    precision: np.ndarray
    target: np.ndarray
    doubt: np.ndarray  # how far another precision may be from this one, and still be as good
    centring: np.ndarray  # from 0 to 1
    coupling: np.ndarray  # see `coupling`, under the weights that the draws were made with


@np.errstate(all="ignore")
def fit(reading: Reading, values: np.ndarray, gradients: np.ndarray, mean: Any, sd: Any) -> Fitted:
    """From draws of the elements, the sampler's gradients, and the `conditional` that it moved them in."""
    total = gradients / (sd * reading.multiplier)
    is_given = np.isfinite(reading.pull)
    rest = np.where(is_given, reading.pull, total - reading.score / reading.multiplier)
    seen = reading.shift + reading.multiplier * values
    variance = (reading.scale * reading.multiplier) ** 2
    # Draws at which an element is held tightly say little. How tightly depends on the answer.
    precision = np.maximum(_dot(variance, total * rest) / variance.sum(axis=0), 0.0)
    precision[np.all(is_given, axis=0)] = 0.0
    weight = variance / (1 + precision * variance)
    weight /= weight.sum(axis=0)
    centre, pull = _dot(weight, seen), _dot(weight, rest)
    # A field's own gradients are mostly those of its prior, so there this is plain least squares.
    total = np.where(is_given, (centre - seen) / _dot(weight, (centre - seen) ** 2), total)
    precision, error = _curvature(weight * total, centre - seen, rest - pull, weight)
    reach = _FURTHEST_TARGET / np.sqrt(precision)
    target = centre + np.clip(pull / precision, -reach, reach)
    # Where the prior has drowned the data, too little centring is the safe side.
    is_clear = (precision > error) & np.isfinite(precision + target)
    precision, target = np.where(is_clear, precision, 0.0), np.where(is_clear, target, 0.0)
    best_mean, best_sd = conditional(reading, precision, target)
    centring = 1 - np.mean((best_sd / reading.scale) ** 2, axis=0)
    doubt = 3 * error + 1e-3 / variance.max(axis=0)
    return Fitted(precision, target, doubt, centring, coupling((best_mean - mean) / sd, best_sd / sd))


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    found: np.ndarray = np.einsum("ij,ij->j", a, b)
    return found


def _curvature(
    gradient: np.ndarray, step: np.ndarray, pull: np.ndarray, weight: np.ndarray
) -> tuple[Any, Any]:
    """The mean slope of `pull` by `step`, and its standard error.

    By Stein's identity the gradient is uncorrelated with all else that moves the pull, and its covariance
    with the step is 1. To divide by the sample's own covariance is exact where nothing else does move it.
    """
    terms, covariances = gradient * pull, gradient * step
    plain, covariance = terms.sum(axis=0), np.clip(covariances.sum(axis=0), 0.5, 2.0)
    ratio = plain / covariance
    misses = terms - plain * weight, (terms - ratio * covariances) / covariance
    plain_error, ratio_error = (np.sqrt(_dot(each, each)) for each in misses)
    best = np.where(ratio_error < plain_error, ratio, plain)
    return np.maximum(best, 0.0), np.minimum(ratio_error, plain_error)


def coupling(means: np.ndarray, sds: np.ndarray) -> np.ndarray:
    """How much an element's conditional varies among draws, in the units of Fisher information.

    One plus its sum over the elements is about how many times more slowly their scales mix than they could.
    """
    found: np.ndarray = 2 * np.log(sds).var(axis=0) + means.var(axis=0) / np.mean(sds**2, axis=0)
    return np.nan_to_num(found, nan=0.0, posinf=0.0)
