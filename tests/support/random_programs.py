"""Seeded, well-typed Stan programs, each with a twin in Python that also runs on complex numbers.

The twin gives the value by plain evaluation, and the gradient by the complex step.
"""

import random

import numpy as np

DATA = """
data { int N; int E; vector[N] y; array[N] int g; matrix[N, N] X; }
parameters { real a; real b; vector[N] v; }
"""
FUNCTIONS = """
functions {
  real first_above(vector w, real limit) {
    for (x in w) { if (x > limit) return x * limit; }
    return sin(limit);
  }
  vector either(vector w, real s) {
    if (s > 0.1) return w * sin(s);
    vector[rows(w)] r = reverse(w);
    r[1] = s;
    return r;
  }
}
"""
TWINS = """
def first_above(w, limit):
    return next((x * limit for x in w if x.real > limit.real), np.sin(limit))
def either(w, s):
    return w * np.sin(s) if s.real > 0.1 else np.array([s, *w[-2::-1]])
"""


class Writer:
    """Each method gives a pair: Stan text and Python text."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = 0
        self.reals, self.vectors, self.indices = [], [], []

    def choose(self, *makers):
        return self.random.choice(makers)()

    def fill(self, stan, python, *parts):
        return stan.format(*(each[0] for each in parts)), python.format(*(each[1] for each in parts))

    def name(self, names):
        return (self.random.choice(names),) * 2

    def index(self):
        plain = self.name([*self.indices, *self.indices, "1", "N"])
        return self.choose(
            lambda: plain,
            lambda: plain,
            lambda: plain,
            lambda: self.fill("g[{}]", "g[{} - 1]", plain),
            lambda: self.fill("(N + 1 - {})", "(N + 1 - {})", plain),
            lambda: self.fill("max(1, {} - 1)", "max(1, {} - 1)", plain),
            lambda: self.fill("(a > 0 ? 1 : {})", "(1 if a.real > 0 else {})", plain),
        )

    def condition(self):
        return self.choose(
            lambda: self.fill(
                "{} < {} + 0.0137", "({}).real < ({}).real + 0.0137", self.real(1), self.real(1)
            ),
            lambda: self.name(["N > 5", "E > 0"]),
            lambda: self.fill("{} % 2 == 0", "{} % 2 == 0", self.index()),
            lambda: self.fill(
                "{} > 1 && {} > 0.0137", "{} > 1 and ({}).real > 0.0137", self.index(), self.real(1)
            ),
        )

    def real(self, depth=3):
        if depth == 0:
            return self.choose(
                lambda: self.name(["a", "b", "0.5", *self.reals, *self.reals]),
                lambda: self.fill("{}[{}]", "{}[{} - 1]", self.vector(0), self.index()),
            )
        x, w = (lambda: self.real(depth - 1)), (lambda: self.vector(depth - 1))
        return self.choose(
            x,
            lambda: self.fill("({} + {})", "({} + {})", x(), x()),
            lambda: self.fill("({} - {})", "({} - {})", x(), x()),
            lambda: self.fill("({} * tanh({}))", "({} * np.tanh({}))", x(), x()),
            lambda: self.fill("({} / (1 + square({})))", "({} / (1 + ({}) ** 2))", x(), x()),
            lambda: self.fill("exp(-square({}))", "np.exp(-({}) ** 2)", x()),
            lambda: self.fill("log(2 + square({}))", "np.log(2 + ({}) ** 2)", x()),
            lambda: self.fill(
                "({0} > 0.0137 ? sqrt({0}) : {1})", "(np.sqrt({0}) if ({0}).real > 0.0137 else {1})", x(), x()
            ),
            lambda: self.fill("log_sum_exp({} / 9)", "np.log(np.exp({} / 9).sum())", self.vector(0)),
            lambda: self.fill("mean({})", "np.mean({})", w()),
            lambda: self.fill("first_above({}, {} + 0.0137)", "first_above({}, {} + 0.0137)", w(), x()),
        )

    def vector(self, depth=2):
        if depth == 0:
            return self.name(["v", "y", *self.vectors, *self.vectors])
        x, w = (lambda: self.real(depth - 1)), (lambda: self.vector(depth - 1))
        return self.choose(
            w,
            lambda: self.fill("({} + {})", "({} + {})", w(), x()),
            lambda: self.fill("({} .* tanh({}))", "({} * np.tanh({}))", w(), w()),
            lambda: self.fill("{}[g]", "{}[g - 1]", w()),
            lambda: self.fill("(X * {})", "(X @ {})", w()),
            lambda: self.fill("(X[{}] * diag_matrix({}))'", "(X[{} - 1] * {})", self.index(), self.vector(0)),
            lambda: self.fill("either({}, {})", "either({}, {})", w(), x()),
        )

    def declaration(self):
        self.count += 1
        if self.random.random() < 0.5:
            lines = self.fill(f"real r{self.count} = {{}};", f"r{self.count} = {{}}", self.real(1))
            self.reals.append(f"r{self.count}")
        else:
            lines = self.fill(
                f"vector[N] w{self.count} = {{}};", f"w{self.count} = {{}} + 0j", self.vector(1)
            )
            self.vectors.append(f"w{self.count}")
        return lines

    def simple(self):
        real, vector = self.name(self.reals), self.name(self.vectors)
        return self.choose(
            lambda: self.fill("target += {};", "target += {}", self.real()),
            lambda: self.fill(
                "{} ~ normal({}, 2);", "target += normal({}, {})", self.vector(1), self.real(1)
            ),
            lambda: self.fill("{} = {};", "{} = {}", real, self.real()),
            lambda: self.fill("{} += {};", "{0} = {0} + {1}", real, self.real(2)),
            lambda: self.fill("{}[{}] = {};", "{}[{} - 1] = {}", vector, self.index(), self.real(2)),
            lambda: self.fill("{}[{}] += {};", "{}[{} - 1] += {}", vector, self.index(), self.real(2)),
            lambda: self.fill("{} = {};", "{} = {} + 0j", vector, self.vector()),
            lambda: self.fill("{}[2:N] = {}[1:N - 1];", "{}[1:] = {}[:-1] + 0j", vector, self.vector(0)),
        )

    def block(self, depth, in_loop, index=None):
        kept = list(self.reals), list(self.vectors), list(self.indices)
        self.indices += [index] if index else []
        lines = [self.declaration() for _ in range(self.random.randint(0, 1))]
        lines += [self.statement(depth - 1, in_loop) for _ in range(self.random.randint(1, 3))]
        self.reals, self.vectors, self.indices = kept
        python = "\n".join(each[1] for each in lines).replace("\n", "\n    ")
        return "{ " + "\n".join(each[0] for each in lines) + " }", "\n    " + python

    def statement(self, depth, in_loop=False):
        roll, self.count = self.random.random(), self.count + 1
        i = f"i{self.count}"
        if in_loop and roll < 0.08:
            return self.fill("if ({}) {};", "if {}: {}", self.condition(), self.name(["break", "continue"]))
        if depth == 0 or roll < 0.4:
            return self.simple()
        if roll < 0.55:
            arms = self.block(depth, in_loop), self.block(depth, in_loop)
            return self.fill("if ({}) {} else {}", "if {}:{}\nelse:{}", self.condition(), *arms)
        last = self.choose(lambda: ("N", "N"), lambda: ("N", "N"), self.index, lambda: self.name(["E", "2"]))
        body = self.block(depth, True, i)
        if roll < 0.92:
            return self.fill(f"for ({i} in 1:{{}}) {{}}", f"for {i} in range(1, {{}} + 1):{{}}", last, body)
        stan = f"{{{{ int {i} = 0; while ({i} < {{}}) {{{{ {i} += 1; {{}} }}}} }}}}"
        return self.fill(stan, f"{i} = 0\nwhile {i} < {{}}:\n    {i} += 1{{}}", last, body)


class Rows(Writer):
    """Plain loops over rows, which fill arrays, add up and differ in length: what the loop passes change."""

    def real(self, depth=2):
        if depth == 0:
            return super().real(0)
        x = lambda: self.real(depth - 1)  # noqa: E731
        return self.choose(
            x,
            lambda: self.fill("({} - {})", "({} - {})", x(), x()),
            lambda: self.fill("({} * inv_logit({}))", "({} / (1 + np.exp(-({}))))", x(), x()),
            lambda: self.fill("b * log(0.5 + square({}))", "b * np.log(0.5 + ({}) ** 2)", x()),
            lambda: self.fill("log1p_exp({})", "np.log(1 + np.exp({}))", x()),
            lambda: self.fill("pow(inv_logit({}), {} / 9)", "(1 + np.exp(-({}))) ** (-({}) / 9)", x(), x()),
        )

    def over_rows(self, stan, python, *parts):
        self.indices = ["n"] * 4
        loop = self.fill(
            f"for (n in 1:N) {{{{ {stan} }}}}",
            "for n in range(1, N + 1):" + f"\n{python}".replace("\n", "\n    "),
            *(each() for each in parts),
        )
        self.indices = []
        return loop

    def use(self, x):
        """Adds `x`, in some way, to the target or to a variable."""
        total, rows = self.name(["target", "target", "r0"])[0], self.over_rows
        return self.choose(
            lambda: rows(f"{total} += {{}};", f"{total} = {total} + {{}}", x),
            lambda: rows(
                f"if (y[n] > 0) {total} += {{}} * exp(a);",
                f"if y[n - 1] > 0: {total} = {total} + {{}} * np.exp(a)",
                x,
            ),
            lambda: rows(
                f"real s = {{}}; for (k in 1:g[n]) s = s * inv_logit(v[k]) + a; {total} += s;",
                f"s = {{}}\nfor k in range(g[n - 1]): s = s / (1 + np.exp(-v[k])) + a\n{total} = {total} + s",
                x,
            ),
            lambda: rows(
                f"real s = {{0}}; for (k in 2:{{1}}) s += X[{{2}}, k] * {{3}}[k]; {total} += log1p_exp(s);",
                "s = {0} + (X[{2} - 1] * {3})[1 : {1}].sum()\n"
                + f"{total} = {total} + np.log(1 + np.exp(s))",
                x,
                lambda: self.name(["N", "3"]),
                self.index,
                lambda: self.vector(0),
            ),
            lambda: rows(
                "for (j in 2:3) for (k in 1:{1}) "
                f"{total} += log1p_exp({{0}} - log(1 + square({{2}}[j] - v[k])) * exp(v[j])) / N;",
                "for j, k in np.ndindex(2, {1}): "
                f"{total} = {total} + np.log(1 + np.exp({{0}} - np.log(1 + ({{2}}[j + 1] - v[k]) ** 2)"
                " * np.exp(v[j + 1]))) / N",
                x,
                lambda: self.name(["N", "2", "E"]),
                lambda: self.vector(0),
            ),
            lambda: rows("w0[g[n]] += {} / N;", "w0[g[n - 1] - 1] += {} / N", x),
        )

    def statement(self, depth, in_loop=False):
        self.count += 1
        w, s = f"w{self.count}", f"s{self.count}"
        if self.random.random() < 0.15:
            rows, element = self.name(["N", "2", "E - 1"]), self.name(["i", "j", "j"])
            lines = [
                (f"matrix[N, N] {w} = exp(X * a) - X .* X;", f"{w} = np.exp(X * a) - X * X"),
                self.fill(
                    f"for (i in 1:{{0}}) for (j in 1:N) r0 += {w}[i, j] * X[i, {{1}}] * b / N;",
                    "for i in range(1, {0} + 1):\n    for j in range(1, N + 1):\n"
                    f"        r0 = r0 + {w}[i - 1, j - 1] * X[i - 1, {{1}} - 1] * b / N",
                    rows,
                    element,
                ),
            ]
        elif self.random.random() < 0.3:
            lines = [
                self.fill(f"real {s} = {{}};", f"{s} = {{}}", self.real(0)),
                self.over_rows(f"{s} += {{}};", f"{s} = {s} + {{}}", self.real),
                self.use(self.real) if self.random.random() < 0.3 else ("", ""),
                (f"target += a - 0.3 * {s};", f"target += a - 0.3 * {s}"),
            ]
            self.reals += [s] * (self.random.random() < 0.3)
        else:
            lines = [
                (f"vector[N] {w};", f"{w} = y * 0j"),
                self.over_rows(f"{w}[n] = {{}};", f"{w}[n - 1] = {{}}", self.real),
                self.simple() if self.random.random() < 0.3 else ("", ""),
                self.use(lambda: self.fill(f"({w}[n] - {{}})", f"({w}[n - 1] - {{}})", self.real(1))),
            ]
            self.vectors += [w] * (self.random.random() < 0.3)
        return "\n".join(each[0] for each in lines), "\n".join(each[1] for each in lines)


def program(seed, kind=Writer):
    """Stan text, and a function of the data and the parameters that gives the value and the gradient."""
    writer = kind(seed)
    lines = [("real r0 = a; vector[N] w0 = y;", "r0 = a\nw0 = y + 0j")]
    writer.reals, writer.vectors = ["r0"], ["w0"]
    lines += [writer.declaration() for _ in range(2)] + [writer.statement(3) for _ in range(3)]
    if writer.random.random() < 0.7:
        lines.append(
            writer.fill(
                "target += {} + sum({});",
                "target += {} + np.sum({})",
                writer.name(writer.reals),
                writer.name(writer.vectors),
            )
        )
    code = compile(TWINS + "\n".join(each[1] for each in lines), f"<twin {seed}>", "exec")

    def normal(y, mean):
        return np.sum(-0.5 * ((y - mean) / 2) ** 2 - np.log(2 * np.sqrt(2 * np.pi)))

    def evaluate(data, u):
        def run(point):
            names = {
                "np": np,
                "normal": normal,
                "target": 0j,
                "a": point[0],
                "b": point[1],
                "v": point[2:],
                **data,
            }
            exec(code, names)
            return names["target"]

        return run(u + 0j).real, np.array([run(u + 1e-30j * step).imag * 1e30 for step in np.eye(len(u))])

    return FUNCTIONS + DATA + "model {\n" + "\n".join(each[0] for each in lines) + "\n}", evaluate
