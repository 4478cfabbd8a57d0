"""Random BUGS models with shuffled statements, each with a plain evaluation of its graph, node by node.

Every array has an element for each of N rows and T times. An element reads earlier arrays at its own time,
and any array at earlier times, where time may run backwards. So there is no cycle.
"""

import math
import random
from functools import cache

import numpy as np
from scipy import stats

N, T = 3, 4
ROWS, TIMES = range(1, N + 1), range(1, T + 1)


class RandomBugs:
    def __init__(self, seed, arrays=4):
        rng = self.rng = random.Random(seed)
        self.names = ["a.1", "T.b", "real", "t", "exp", "I"][:arrays]
        self.is_binary = {name: rng.random() < 0.35 for name in self.names}
        self.step = rng.choice([1, -1])
        self.data = {"N": N, "x": [0.5, -1.0, 2.0], "g": [2, 3, 2]}
        self.rules, self.values, statements = {}, {}, {}
        start, later = (1, (2, T)) if self.step == 1 else (T, (1, T - 1))
        for name in self.names:
            values = self.values[name] = np.full((N, T), np.nan)
            observed = np.full((N, T), np.nan)
            for first, last in ((start, start), later):
                text, rule = self.relation(name, first != last)
                statements.setdefault((first, last, rng.randrange(2)), []).append(text)
                share = rng.choice([0, 0, 0.5, 1])
                for i in ROWS:
                    for j in range(first, last + 1):
                        self.rules[name, i, j] = rule
                        if rule[0] == "~":
                            values[i - 1, j - 1] = (
                                rng.randrange(2) if self.is_binary[name] else rng.uniform(0.1, 1)
                            )
                            observed[i - 1, j - 1] = values[i - 1, j - 1] if rng.random() < share else np.nan
            if not np.isnan(observed).all():
                self.data[name] = observed
        blocks = [self.loops(*key[:2], rng.sample(texts, len(texts))) for key, texts in statements.items()]
        blocks += ["m ~ dnorm(0, 1/4)", "tau <- pow(s, -2)", "s ~ dunif(0, 3)"]
        self.values |= {"m": 0.3, "s": 1.7}
        self.text = "model {\n" + "\n".join(rng.sample(blocks, len(blocks))) + "\n}\n"

    def loops(self, first, last, texts):
        outer, inner = self.rng.sample(["for (i in 1:N)", f"for (j in {first}:{last})"], 2)
        return f"{outer} {{ {inner} {{\n  " + "\n  ".join(texts) + "\n} }"

    def read(self, name, has_past, only_binary=False):
        """As text, and as a function of (node, i, j)."""
        rng, step, sign = self.rng, self.step, "-" if self.step == 1 else "+"
        suits = [each for each in self.names if self.is_binary[each] or not only_binary]
        options = [("(x[i] > 0)", lambda n, i, j: float(self.data["x"][i - 1] > 0))]
        if earlier := [each for each in suits if self.names.index(each) < self.names.index(name)]:
            a = rng.choice(earlier)
            options += 2 * [(f"{a}[i, j]", lambda n, i, j: n(a, i, j))]
            options += [(f"{a}[g[i], j]", lambda n, i, j: n(a, self.data["g"][i - 1], j))]
            options += [(f"max({a}[, j])", lambda n, i, j: max(n(a, k, j) for k in ROWS))]
            if self.is_binary[a] and not only_binary:
                options += [(f"x[{a}[i, j] + 1]", lambda n, i, j: self.data["x"][int(n(a, i, j))])]
        if has_past and suits:
            b, past = rng.choice(suits), "1:(j - 1)" if step == 1 else f"(j + 1):{T}"
            options += 3 * [(f"{b}[i, j {sign} 1]", lambda n, i, j: n(b, i, j - step))]
            options += [
                (
                    f"prod({b}[i, {past}])",
                    lambda n, i, j: math.prod(n(b, i, k) for k in TIMES if (j - k) * step > 0),
                )
            ]
        return rng.choice(options)

    def expression(self, name, has_past):
        (a, f), (b, g) = self.read(name, has_past), self.read(name, has_past)
        return self.rng.choice(
            [
                (f"m * {a} - {b} / 2", lambda *at: self.values["m"] * f(*at) - g(*at) / 2),
                (f"-{a}^2 / 3 + cos({b}) * j", lambda *at: -(f(*at) ** 2) / 3 + math.cos(g(*at)) * at[2]),
                (f"ifelse({a} > 0.47, m, {b})", lambda *at: self.values["m"] if f(*at) > 0.47 else g(*at)),
            ]
        )

    def relation(self, name, has_past):
        kind, target = self.rng.choice(["~", "~", "~", "<-", "<-", "constant"]), f"{name}[i, j]"
        text, mean = self.expression(name, has_past)
        if kind == "constant":
            return f"{target} <- 1", ("<-", lambda *at: 1.0)
        if kind == "<-" and self.is_binary[name]:
            (a, f), (b, g) = self.read(name, has_past, True), self.read(name, has_past, True)
            return f"{target} = {a} * (1 - {b})", ("<-", lambda *at: f(*at) * (1 - g(*at)))
        if kind == "<-":
            return f"logit({target}) <- {text}", ("<-", lambda *at: 1 / (1 + math.exp(-mean(*at))))
        if self.is_binary[name]:
            return f"{target} ~ dbern(ilogit({text}))", (
                "~",
                lambda *at: stats.bernoulli(stats.logistic.cdf(mean(*at))),
            )
        if self.rng.random() < 0.3:
            return f"{target} ~ dgamma(2, exp({text}))", (
                "~",
                lambda *at: stats.gamma(2, scale=math.exp(-mean(*at))),
            )
        return f"{target} ~ dnorm({text}, tau)", ("~", lambda *at: stats.norm(mean(*at), self.values["s"]))

    def evaluate(self):
        """Every array, the log joint density and the deviance."""

        @cache
        def node(name, i, j):
            kind, rule = self.rules[name, i, j]
            return self.values[name][i - 1, j - 1] if kind == "~" else rule(node, i, j)

        joint, deviance = stats.norm(0, 2).logpdf(self.values["m"]) - math.log(3), 0.0
        for (name, i, j), (kind, rule) in self.rules.items():
            if kind == "~":
                law = rule(node, i, j)
                term = (law.logpmf if self.is_binary[name] else law.logpdf)(node(name, i, j))
                joint += term
                deviance -= (
                    2 * term if name in self.data and not np.isnan(self.data[name][i - 1, j - 1]) else 0
                )
        arrays = {name: np.array([[node(name, i, j) for j in TIMES] for i in ROWS]) for name in self.names}
        return arrays, joint, deviance
