"""Each fault names its element and its line."""

import random
import re

import pytest

import minippl
from minippl.frontend.bugs.syntax import Script

NA = None
CASES = [
    # The text
    ("y ~ dnorm(0, 1", {}, "this '(' is never closed"),
    ("if (a > 0) { y ~ dnorm(0, 1) }", {}, "ifelse"),
    ("y ~ normal(0, 1)", {}, "BUGS calls it dnorm"),
    ("y ~ dnrom(0, 1)", {}, "Did you mean `dnorm`?"),
    ("y ~ dbin(0.5)", {}, "It is dbin(p, n)."),
    ("a ~ dnorm(0, 1)\n b <- cut(a)", {}, ":2:7: the function `cut` is not supported"),
    ("s[1:2] ~ car.proper(1)", {}, "`car.proper` is not supported"),
    ("sqrt(a) <- 2", {}, "'sqrt' is not a link function"),
    ("k ~ dcat(p) T(1, 2)", {}, "`dcat` cannot have bounds"),
    ("for (i in 1:2) { i <- 1 }", {}, "`i` counts a loop"),
    # The graph
    ("y ~ dnorm(mu, tua)\n mu <- 0\n tau <- 1", {}, "`tua` is not in the data, and no statement defines it"),
    ("for (i in 1:3) { x[i] ~ dexp(1) }\n x[2] ~ dexp(2)", {}, ":2:2: `x[2]` is defined twice: on line 1"),
    (
        "for (i in 1:3) { x[g[i]] ~ dexp(1) }",
        {"g": [1, 2, 1]},
        "`x[1]` is defined more than once: at i = 1 and at i = 3",
    ),
    ("a ~ dexp(1)\n x <- a\n x ~ dexp(1)", {}, "`x` is defined twice"),
    (
        "x[1] <- 2\n x[2] ~ dexp(1)",
        {"x": [3, 1]},
        "`x[1]` is defined here by <-, but the data give it a value",
    ),
    (
        "x[1] <- x[3]\n for (i in 2:3) { x[i] ~ dexp(x[i - 1]) }",
        {},
        "`x[1]` (line 1) depends on `x[3]` (line 2), which depends on `x[2]` (line 2), which",
    ),
    ("a <- b\n b <- a + 1", {}, "`a`, `b`"),
    (
        "for (i in 1:4) { y[i] ~ dexp(1) }",
        {"y": [1, 2, 3]},
        "`y[4]` is outside an array of size 3 in the data",
    ),
    ("for (i in 1:N-1) { y[i] ~ dexp(1) }", {"N": 3, "y": [1, 2]}, "1:N-1 is (1:N)-1"),
    ("y ~ dexp(x[1, 2])", {"x": [1, 2]}, "takes 1 index, not 2"),
    ("z[2] ~ dexp(1)\n s <- sum(z[])", {}, ":2:11: `z[1]` is read here, but no statement defines it"),
    ("y ~ dexp(x[2])", {"x": [1, NA]}, "`x[2]` is read here, but is NA"),
    ("y ~ dexp(x[N / 2])", {"x": [1, 2], "N": 3}, "`N / 2` is 1.5"),
    ("y ~ dexp(sum(x[2:1]))", {"x": [1, 2]}, "runs backwards"),
    ("n ~ dpois(2)\n for (i in 1:n) { y[i] ~ dexp(1) }", {}, "`n` must be settled by the data"),
    ("y[1:2] <- x", {"x": [1, 2, 3]}, "has size 2, but the right side has size 3"),
    ("y ~ dnorm(x, 1)", {"x": [1, 2]}, "the mu of dnorm must be one value, but has size 2"),
    ("y <- x * z", {"x": [1, 2], "z": [1, 2, 3]}, "size 2 and size 3"),
    ("for (i in 1:1e9) { y[i] ~ dexp(1) }", {}, "50,000,000 times at most"),
    # Nodes that are inconsistent with their parents
    (
        "p ~ dunif(0, 1)\n for (i in 1:2) { r[i] ~ dbin(p, n[i]) }",
        {"r": [1, 7], "n": [5, 6]},
        ":2:19: `r[2]` is 7, but dbin gives nothing above its n, `n[2]`, which is 6",
    ),
    ("y ~ dpois(1)", {"y": 1.5}, "`y` is 1.5, but dpois gives only whole numbers"),
    ("y ~ dgamma(1, 1)", {"y": -1}, "`y` is -1, but dgamma gives nothing below 0"),
    ("y ~ dcat(p)", {"y": 3, "p": [1, 1]}, "nothing above 2"),
    ("y ~ dcat(p)", {"y": 2, "p": [1, 0]}, "`y` is 2, but that is impossible given `p[2]`, which is 0"),
    ("a ~ dexp(1)\n y ~ dpois(e * a)", {"y": 2, "e": 0}, "`y` is 2, but that is impossible given `e * a`"),
    ("y ~ dnorm(0, 1) T(a, )", {"y": 1, "a": 2}, "truncated below at `a`, which is 2"),
    ("y ~ dnorm(0, w[2])", {"w": [1, -1]}, "the tau of dnorm must be positive, but for `y` it is `w[2]`"),
    ("y ~ dmulti(p, 4)", {"y": [1, 2], "p": [1, 1]}, "adds up to 3, and must add up to 4"),
    ("y ~ dmulti(p, 4)", {"y": [1, NA], "p": [1, 1]}, "cannot be partly observed"),
    (
        "k ~ dinterval(t, 2)\n t ~ dexp(1)",
        {"k": 1, "t": 2},
        "`k` is 1, but dinterval gives 0 from `t`, which is 2",
    ),
]


def translate(text, data):
    source = minippl.Model(text)._source
    return source.for_data(source.read(data), has_deviance=True)


@pytest.mark.parametrize(
    ("body", "data", "words"), CASES, ids=lambda each: each if isinstance(each, str) else ""
)
def test_message(body, data, words):
    with pytest.raises(minippl.MinipplError, match=re.escape(words)):
        translate(f"model {{ {body} }}".replace("{ ", "{", 1), data)


def test_the_language_of_a_text(tmp_path):
    assert isinstance(minippl.Model("model { real ~ dnorm(0, 1) # int n;\n }")._program, Script)
    assert not isinstance(minippl.Model("model { 1 ~ normal(0, 1); }")._program, Script)
    with pytest.raises(minippl.ModelError, match="normal"):
        minippl.Model("parameters { real x; } model { x ~ dnorm(0, 1); }")
    for name, content, words in [("a.ppl", b"model { x <- 1; }", "="), ("a.odc", b"CDOo\0\1", "plain text")]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(minippl.ModelError, match=words):
            minippl.Model.from_file(tmp_path / name)


def test_damaged_models_get_messages():
    text = """var b[2]; data { m <- mean(x) } model { for (i in 1:N) { y[i] ~ dbin(p[i], n[i]) T(0, ) ;
        logit(p[i]) <- inprod(X[i, ], b[]) + s[k] * (x[i] - m) ^ 2 }
        b[1:2] ~ dmnorm(c(0, 0), inverse(t(X) %*% X))
        k ~ dcat(w) w[1:2] ~ ddirch(rep(1, 2)) s <- sort(b) c ~ dinterval(u, x) u ~ dunif(0, s[2]) }"""
    data = {"N": 2, "y": [1, NA], "n": [2, 3], "x": [1, 2], "X": [[1, 0], [1, 1]], "c": 1}
    translate(text, data)
    rng, words, refused = random.Random(1), re.findall(r"[\w.]+|<-|%\*%|\S", text), 0
    for _ in range(100):
        damaged, at = list(words), rng.randrange(len(words))
        alike = [each for each in words if each.isalnum() == words[at].isalnum()]
        damaged[at : at + rng.choice([1, 1, 1, 2])] = rng.choices(alike, k=rng.choice([0, 1, 1, 1]))
        try:
            translate(" ".join(damaged), data)
        except minippl.MinipplError:
            refused += 1
    assert 30 < refused < 100
