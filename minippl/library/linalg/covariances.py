"""Covariance functions of Gaussian processes. A point is a real or a vector."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, empty, loops, stored
from minippl.compiler.ir.builder import loop, require, when
from minippl.library.containers.reductions import distance, dot_product, squared_distance
from minippl.library.define import function, require_same_size
from minippl.library.linalg.operands import settled
from minippl.library.special.trigonometry import sin

Staged = Callable[..., Any]
_POINTS = ("array[] real", "array[] vector", "array[] row_vector")


def _signatures(rest: str, kinds: tuple[str, ...] = _POINTS) -> list[str]:
    return [f"({f'{kind}, ' * count}{rest}) -> matrix" for kind in kinds for count in (1, 2)]


def _for_pairs(points: list[Array], entry: Staged) -> Any:
    """The matrix of `entry(i, j)`. Within one set of points, each pair is computed once."""
    result = empty(points[0].shape[0], points[-1].shape[0])
    with loop(0, result.shape[0]) as i, loop(0, i + 1 if len(points) == 1 else result.shape[1]) as j:
        result[i, j] = value = entry(i, j)
        if len(points) == 1:
            result[j, i] = value
    return settled(result)


def _checked_points(who: str, sets: tuple[Array, ...]) -> list[Array]:
    points = [stored(each) for each in sets]
    for each in points:
        with loops(each.shape) as i:
            require(ops.eq(each[i], each[i]), f"{who}: point {{}} is not a number", i[0] + 1)
    if points[0].ndim == 2:
        with when((points[0].shape[0] > 0) & (points[-1].shape[0] > 0)):
            require_same_size(who, points[0].shape[1], points[-1].shape[1])
    return points


def _require_positive(who: str, **values: Any) -> None:
    for name, value in values.items():
        require(value > 0, f"{who}: {name} is {{}}, but must be positive", value)


def _in_units(who: str, points: Array, lengths: Array) -> Any:
    with when(points.shape[0] > 0):
        require_same_size(who, points.shape[1], lengths.size)
    with loops(lengths.shape) as k:
        _require_positive(who, length_scale=lengths[k])
    return stored(Array(points.shape, lambda i, k: points[i, k] / lengths[k]))


def _gaps(points: list[Array], measure: Staged) -> Any:
    """A matrix of its own, so that between points that are data it is computed once."""
    return _for_pairs(points, lambda i, j: measure(points[0][i], points[-1][j]))


def _define_stationary(name: str, measure: Staged, correlation: Staged) -> None:
    """`correlation` takes the measure of a gap and the inverse of the length scale."""

    @function(*_signatures("real, real"), *_signatures("real, array[] real", _POINTS[1:]), name=name)
    def build(*arguments: Any) -> Any:
        points, (sigma, length) = _checked_points(name, arguments[:-2]), arguments[-2:]
        if isinstance(length, Array):
            points, length = [_in_units(name, each, length) for each in points], 1.0
        _require_positive(name, sigma=sigma, length_scale=length)
        gaps, variance, rate = _gaps(points, measure), sigma * sigma, 1 / length
        # A vector exp of every element costs less than mirroring half of them.
        return Array(gaps.shape, lambda i, j: variance * correlation(gaps[i, j], rate))


def _matern32(gap: Any, rate: Any) -> Any:
    r = gap * (math.sqrt(3) * rate)
    return (1 + r) * ops.exp(-r)


def _matern52(gap: Any, rate: Any) -> Any:
    r = gap * (math.sqrt(5) * rate)
    return (1 + r + r * r * (1 / 3)) * ops.exp(-r)


_define_stationary("gp_exp_quad_cov", squared_distance, lambda gap, rate: ops.exp(gap * (-0.5 * rate * rate)))
_define_stationary("gp_exponential_cov", distance, lambda gap, rate: ops.exp(gap * -rate))
_define_stationary("gp_matern32_cov", distance, _matern32)
_define_stationary("gp_matern52_cov", distance, _matern52)


@function(*_signatures("real, real, real"))
def gp_periodic_cov(*arguments: Any) -> Any:
    points, (sigma, length, period) = _checked_points("gp_periodic_cov", arguments[:-3]), arguments[-3:]
    _require_positive("gp_periodic_cov", sigma=sigma, length_scale=length, period=period)
    gaps = _gaps(points, distance)

    def entry(i: Any, j: Any) -> Any:
        sine = sin(gaps[i, j] * (math.pi / period))
        return sigma * sigma * ops.exp(sine * sine * (-2 / (length * length)))

    return _for_pairs(points, entry)


@function(*_signatures("real"))
def gp_dot_prod_cov(*arguments: Any) -> Any:
    points, sigma = _checked_points("gp_dot_prod_cov", arguments[:-1]), arguments[-1]
    message = "gp_dot_prod_cov: sigma is {}, but must be finite and not negative"
    require((sigma >= 0) & (sigma < math.inf), message, sigma)
    return _for_pairs(points, lambda i, j: sigma * sigma + dot_product(points[0][i], points[-1][j]))
