"""Evaluates the text that `explain` prints, as a reader would, with NumPy and SciPy."""

import itertools
import math
import operator

import numpy as np
import pytest
from scipy import special, stats

lark = pytest.importorskip("lark")
PARSER = lark.Lark(
    r"""
    ?start: choice
    ?choice: either | either "?" either ":" choice
    ?either: both | either OR both -> binary
    ?both: test | both AND test -> binary
    ?test: sum | sum (TEST sum)+
    ?sum: term | sum (PLUS | MINUS) term -> binary
    ?term: unary | term TIMES unary -> binary
    ?unary: power | MINUS unary | NOT unary
    ?power: atom | atom POWER atom -> binary
    ?atom: NUMBER -> number
        | NAME -> name
        | NAME "(" [choice "|"] choice ("," choice)* ")" -> call
        | NAME "(" over ")" -> reduction
        | "(" over ")" -> optional
        | "[" over "]" -> row
        | "[" choice ("," choice)* "]" -> items
        | "(" choice ")"
        | atom "'" -> transpose
        | atom "[" place ("," place)* "]" -> index
        | atom _TRUNCATED [choice] "," [choice] "]" -> truncated
    ?place: either | [sum] ":" [sum] -> span
    over: choice loop+ ["if" either] | choice "if" either
    loop: "for" NAME "in" sum ":" sum
    _TRUNCATED.2: " T["
    OR: "||"
    AND: "&&"
    NOT: "!"
    PLUS: "+"
    MINUS: "-"
    TEST: "==" | "!=" | "<=" | ">=" | "<" | ">"
    TIMES: "*" | "/" | ".*" | "./" | "%/%" | "%"
    POWER: "^" | ".^"
    NAME: /[A-Za-z][\w.]*/
    NUMBER: /\d+(\.\d+)?(e[-+]?\d+)?/
    %ignore " "
    """,
    parser="lalr",
)
OPERATORS = {
    "+": operator.add, "-": operator.sub, ".*": operator.mul, "/": operator.truediv, "./": operator.truediv,
    "%/%": operator.floordiv, "%": operator.mod, "^": np.float_power, ".^": np.float_power,
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge,
}  # fmt: skip
FUNCTIONS = {
    "sum": np.sum, "sqrt": np.sqrt, "log": np.log, "exp": np.exp, "square": np.square, "pow": np.float_power,
    "inv": lambda x: 1 / x, "inv_sqrt": lambda x: 1 / np.sqrt(x), "inv_logit": special.expit,
    "max": max, "fmax": max, "fmin": min, "size": len, "rows": len, "mean": np.mean, "dot_product": np.dot,
    "inverse": np.linalg.inv, "identity_matrix": np.eye, "diag_matrix": np.diag,
    "to_vector": lambda x: np.ravel(x, "F"),
    "rep_vector": lambda x, n: np.full(n, x), "diag_pre_multiply": lambda v, m: v[:, None] * m,
    "diag_post_multiply": operator.mul, "min": min, "to_row_vector": np.ravel, "to_matrix": np.array,
    "rep_matrix": lambda x, *shape: np.full(shape, x), "abs": abs, "log_sum_exp": special.logsumexp,
    "ilogit": special.expit, "normal_lccdf": lambda y, *rest: stats.norm.logsf(y, *rest),
    "poisson_lpmf": stats.poisson.logpmf,
    "cumulative_sum": np.cumsum, "cholesky_decompose": np.linalg.cholesky, "append_row": np.append,
}  # fmt: skip
MATRICES = {"X", "S", "cell"}  # the names whose elements are rows
DISTRIBUTIONS = {
    "normal": stats.norm, "std_normal": stats.norm, "cauchy": stats.cauchy, "beta": stats.beta,
    "student_t": stats.t, "poisson": stats.poisson, "bernoulli": stats.bernoulli, "binomial": stats.binom,
    "gamma": lambda a, b: stats.gamma(a, scale=1 / b), "inv_gamma": lambda a, b: stats.invgamma(a, scale=b),
    "exponential": lambda b: stats.expon(scale=1 / b), "uniform": lambda a, b: stats.uniform(a, b - a),
    "lognormal": lambda m, s: stats.lognorm(s, scale=np.exp(m)),
    "bernoulli_logit": lambda x: stats.bernoulli(special.expit(x)),
    "poisson_log": lambda x: stats.poisson(np.exp(x)), "discrete_range": lambda a, b: stats.randint(a, b + 1),
    "categorical": lambda p: stats.rv_discrete(values=(np.arange(len(p)) + 1, p)),
    "dirichlet": stats.dirichlet, "multi_normal": stats.multivariate_normal,
    "multi_normal_cholesky": lambda m, L: stats.multivariate_normal(m, L @ L.T),
    "multi_normal_prec": lambda m, P: stats.multivariate_normal(m, np.linalg.inv(P)),
    "dnorm": lambda m, tau: stats.norm(m, tau**-0.5), "dgamma": lambda a, b: stats.gamma(a, scale=1 / b),
    "dbinom": lambda p, n: stats.binom(n, p), "dt": lambda m, tau, k: stats.t(k, m, tau**-0.5),
    "dmnorm": lambda m, P: stats.multivariate_normal(m, np.linalg.inv(P)),
    "dunif": lambda a, b: stats.uniform(a, b - a),
    "dwish": lambda R, k: stats.wishart(k, np.linalg.inv(R)),
    "dlogis": lambda m, tau: stats.logistic(m, 1 / tau),
    "wishart": stats.wishart, "inv_wishart": stats.invwishart,
}  # fmt: skip


def evaluate(text, names, variate=None):
    """A density is its value at its own variate, or else at `variate`."""
    return Evaluation({**names, "": variate}).of(PARSER.parse(text))


def density(distribution, x):
    return np.prod((distribution.pmf if hasattr(distribution, "pmf") else distribution.pdf)(x))


class Evaluation:
    def __init__(self, names):
        self.names = names

    def of(self, node):
        return None if node is None else getattr(self, node.data)(*node.children)

    def number(self, token):
        return int(token) if token.isdigit() else float(token)

    def name(self, token):
        return self.names[str(token)]

    def choice(self, condition, then, otherwise):
        return self.of(then if self.of(condition) else otherwise)

    def test(self, *parts):
        values = [self.of(each) for each in parts[::2]]
        tests = zip(parts[1::2], values, values[1:], strict=False)
        return int(all(np.all(OPERATORS[op](a, b)) for op, a, b in tests))

    def unary(self, op, operand):
        return -self.of(operand) if op == "-" else int(not self.of(operand))

    def binary(self, left, op, right):
        a = self.of(left)
        if op in ("&&", "||"):
            return int(bool(a and self.of(right) if op == "&&" else a or self.of(right)))
        b = self.of(right)
        if op != "*":
            return OPERATORS[op](a, b)
        if np.ndim(a) == np.ndim(b) == 1 and self.is_row(right):
            return np.outer(a, b)
        return a @ b if np.ndim(a) and np.ndim(b) else a * b

    def is_row(self, node):
        """For a node whose value has one axis."""
        if node.data == "transpose":
            return not self.is_row(node.children[0])
        if node.data == "index":
            base, *places = node.children
            return base.data == "name" and base.children[0] in MATRICES and places[0].data != "span"
        operands = node.children[::2] if node.data == "binary" else ()
        return node.data in ("items", "row") or any(
            np.ndim(self.of(each)) == 1 and self.is_row(each) for each in operands
        )

    def transpose(self, operand):
        return np.transpose(self.of(operand))

    def items(self, *items):
        return np.array([self.of(each) for each in items])

    def span(self, first, last):
        return slice(None if first is None else self.of(first) - 1, self.of(last))

    def index(self, base, *places):
        places = [self.of(each) for each in places]
        if any(not isinstance(each, slice) and np.any(each < 1) for each in places):
            raise IndexError
        return self.of(base)[tuple(each if isinstance(each, slice) else each - 1 for each in places)]

    def call(self, name, variate, *arguments):
        if name == "std_normal" and arguments:
            variate, arguments = arguments[0], ()
        values = [self.of(each) for each in arguments]
        if name not in DISTRIBUTIONS:
            return FUNCTIONS[name](*[self.of(variate)] * (variate is not None), *values)
        return density(DISTRIBUTIONS[name](*values), self.names[""] if variate is None else self.of(variate))

    def truncated(self, call, lower, upper):
        name, variate, *arguments = call.children
        distribution = DISTRIBUTIONS[name](*map(self.of, arguments))
        x = self.names[""] if variate is None else self.of(variate)
        lower, upper = (
            -math.inf if lower is None else self.of(lower),
            math.inf if upper is None else self.of(upper),
        )
        mass = distribution.cdf(upper) - distribution.cdf(lower - hasattr(distribution, "pmf"))
        mass = mass if variate is not None else 1  # a constant, which may underflow
        return np.prod((lower <= x) & (x <= upper)) * self.of(call) / mass

    def over(self, body, *clauses):
        if not clauses:
            return [self.of(body)]
        first, *rest = clauses
        if first is None or first.data != "loop":
            return self.over(body) if first is None or self.of(first) else []
        counter, lower, upper = first.children
        assert isinstance(counter, lark.Token) and counter not in self.names
        inner = (
            Evaluation({**self.names, str(counter): each})
            for each in range(self.of(lower), self.of(upper) + 1)
        )
        return list(itertools.chain.from_iterable(each.over(body, *rest) for each in inner))

    def reduction(self, name, over):
        return {"sum": sum, "prod": math.prod}[name](self.of(over))

    def optional(self, over):
        return math.prod(self.of(over))

    def row(self, over):
        return np.array(self.of(over))
