"""The IR's simple operations on columns of NumPy words, and what they give when some operands are unknown."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from minippl.compiler.ir.nodes import BOOL, REAL, Value

_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "select": np.where,
    "convert": np.asarray, "truncate": lambda x: np.nan_to_num(x).clip(-(2.0**62), 2.0**62),
    "quotient": lambda a, b: np.abs(a) // np.maximum(np.abs(b), 1) * np.sign(a) * np.sign(b),
    "floor": np.floor, "ceil": np.ceil, "fabs": np.abs, "sqrt": np.sqrt, "pow": np.power,
    "exp": np.exp, "log": np.log, "log1p": np.log1p, "partials": lambda x, *_: x,
}  # fmt: skip


def is_simple(op: str) -> bool:
    return op in _OPERATIONS


def numbers(words: np.ndarray, kind: str) -> np.ndarray:
    """A word is an int, 0 or 1 for a condition, or the bits of a real."""
    return words.view(float) if kind == REAL else words


def evaluate(op: str, kind: str, arguments: Sequence[np.ndarray]) -> np.ndarray:
    """From numbers to words."""
    with np.errstate(all="ignore"):
        result = _OPERATIONS[op](*arguments)
    return np.array(result, float).view(np.int64) if kind == REAL else result.astype(np.int64)


def partly_known(node: Value, arguments: Sequence[np.ndarray]) -> np.ndarray:
    """On reals, where NaN stands for any finite value. A condition is 0, 1 or NaN."""
    first, last = arguments[0], arguments[-1]
    with np.errstate(all="ignore"):
        match node.op:
            case "select":
                either = np.where(arguments[1] == last, last, np.nan)
                return np.where(first == 1, arguments[1], np.where(first == 0, last, either))
            case "mul" | "and" if node.op == "mul" or node.type == BOOL:
                return np.where((first == 0) | (last == 0), 0.0, first * last)
            case "or" if node.type == BOOL:
                return np.where((first == 1) | (last == 1), 1.0, first + last)
            case "xor" if node.type == BOOL:
                return np.abs(first - last)
            case "and" | "or" | "xor" | "truncate":
                return np.asarray(np.nan)
            case "add" | "sub":  # with the other side at plus infinity the sum is NaN, which rejects too
                last = last if node.op == "add" else -last
                return np.where((first == -np.inf) | (last == -np.inf), -np.inf, first + last)
            case "lt" | "le" | "eq" | "ne":
                return np.where(np.isnan(first) | np.isnan(last), np.nan, _OPERATIONS[node.op](first, last))
        return _OPERATIONS[node.op](*arguments)
