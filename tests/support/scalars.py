"""Many functions of scalars in one compiled model, each with its gradient."""

import math
from functools import cached_property

import mpmath
import numpy as np

import minippl
from minippl.errors import DataError

REJECTS = "rejects"
_CODES = {1e305: math.nan, 2e305: math.inf, 3e305: -math.inf, -math.inf: REJECTS}
_MOST = 7


def call_text(name, arguments):
    """A call on the model's variables, with an int wherever the example has one."""
    listed = [f"{'n' if isinstance(each, int) else 'x'}[{i}]" for i, each in enumerate(arguments, 1)]
    if "{" in name:
        return name.format(*listed)
    if name.endswith(("_lpdf", "_lpmf", "cdf")) and len(listed) > 1:
        return f"{name}({listed[0]} | {', '.join(listed[1:])})"
    return f"{name}({', '.join(listed)})"


class Calls:
    """Made from (name, arguments) examples. A name may be a template such as "f([{}, {}]')"."""

    def __init__(self, examples):
        self.texts = list(dict.fromkeys(call_text(*each) for each in examples))

    @cached_property
    def model(self):
        branches = "\n".join(f"if (which == {i}) v = {text};" for i, text in enumerate(self.texts))
        return minippl.Model(f"""
            data {{ int which; array[{_MOST}] int n; }}
            parameters {{ vector[{_MOST}] x; }}
            model {{
              real v = 0;
              {branches}
              target += is_nan(v) ? 1e305 : is_inf(v) ? (v > 0 ? 2e305 : 3e305) : v;
            }}""")

    def __call__(self, name, *arguments):
        """The value or REJECTS, and the derivative by each real argument."""
        padded = [*arguments, *[0] * (_MOST - len(arguments))]
        ints = [each if isinstance(each, int) else 0 for each in padded]
        try:
            posterior = self.model.condition(
                {"which": self.texts.index(call_text(name, arguments)), "n": ints}
            )
        except DataError:  # a check of data alone is made once, at the start
            return REJECTS, []
        value, gradient = posterior.log_density_gradient(np.array(padded, float))
        return _CODES.get(value, value), [gradient[i] for i in real_positions(arguments)]


def real_positions(arguments):
    return [i for i, each in enumerate(arguments) if not isinstance(each, int)]


def precisely(function, arguments, digits=60):
    """An mpmath function's value, and its central differences by each real argument."""
    with mpmath.workdps(digits):
        point = [each if isinstance(each, int) else mpmath.mpf(each) for each in arguments]
        slopes = []
        for i in real_positions(arguments):
            step = (abs(point[i]) or 1) * mpmath.mpf(10) ** -20
            above, below = (function(*point[:i], point[i] + each, *point[i + 1 :]) for each in (step, -step))
            slopes.append(float(mpmath.re(above - below) / (2 * step)))
        return float(mpmath.re(function(*point))), slopes


def assert_same(found, expected):
    """For a value at an edge, which may be REJECTS or NaN."""
    if REJECTS in (found, expected):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-14)
