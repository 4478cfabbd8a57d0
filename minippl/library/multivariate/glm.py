"""Generalised linear models: each is another distribution at a linear predictor."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.arrays import Array, stored
from minippl.library.define import function, require_same_shape, require_same_size
from minippl.library.distribution import composed
from minippl.library.linalg.products import matmul
from minippl.library.multivariate.categorical import categorical_logit
from minippl.library.multivariate.ordinal import ordered_logistic
from minippl.library.univariate.binomial import bernoulli_logit, binomial_logit
from minippl.library.univariate.counts import neg_binomial_2_log, poisson_log
from minippl.library.univariate.normal import normal

_LINEAR = "matrix|row_vector, real|vector, vector"


def _times(who: str, x: Array, beta: Array) -> Any:
    require_same_size(who, x.shape[-1], beta.shape[0])
    return matmul(x, beta)


def _predictor(who: str, x: Array, alpha: Any, beta: Array) -> Any:
    product = _times(who, x, beta)
    require_same_shape(who, alpha, product)
    return alpha + product


@composed(normal, f"(real|vector, {_LINEAR}, real|vector) -> real")
def normal_id_glm(y: Any, x: Array, alpha: Any, beta: Array, sigma: Any) -> Any:
    return y, _predictor("normal_id_glm", x, alpha, beta), sigma


@composed(bernoulli_logit, f"(ints, {_LINEAR}) -> real")
def bernoulli_logit_glm(y: Any, x: Array, alpha: Any, beta: Array) -> Any:
    return y, _predictor("bernoulli_logit_glm", x, alpha, beta)


@function("(matrix|row_vector, vector, vector) -> array[] int")
def bernoulli_logit_glm_rng(x: Array, alpha: Array, beta: Array) -> Any:
    return bernoulli_logit.draws(_predictor("bernoulli_logit_glm", x, alpha, beta))


@composed(binomial_logit, f"(ints, ints, {_LINEAR}) -> real")
def binomial_logit_glm(n: Any, trials: Any, x: Array, alpha: Any, beta: Array) -> Any:
    return n, trials, _predictor("binomial_logit_glm", x, alpha, beta)


@composed(poisson_log, f"(ints, {_LINEAR}) -> real")
def poisson_log_glm(y: Any, x: Array, alpha: Any, beta: Array) -> Any:
    return y, _predictor("poisson_log_glm", x, alpha, beta)


@composed(neg_binomial_2_log, f"(ints, {_LINEAR}, real|vector) -> real")
def neg_binomial_2_log_glm(y: Any, x: Array, alpha: Any, beta: Array, phi: Any) -> Any:
    return y, _predictor("neg_binomial_2_log_glm", x, alpha, beta), phi


@composed(categorical_logit, "(ints, matrix|row_vector, vector, matrix) -> real")
def categorical_logit_glm(y: Any, x: Array, alpha: Array, beta: Array) -> Any:
    product, alpha = _times("categorical_logit_glm", x, beta), stored(alpha)
    require_same_size("categorical_logit_glm", alpha.size, beta.shape[1])
    return y, Array(product.shape, lambda *i: product[i] + alpha[i[-1]])


@composed(ordered_logistic, "(ints, matrix|row_vector, vector, vector) -> real")
def ordered_logistic_glm(y: Any, x: Array, beta: Array, c: Array) -> Any:
    return y, _times("ordered_logistic_glm", x, beta), c
