"""Damaged programs give a ModelError and nothing else. MINIPPL_FUZZ_ROUNDS and _SEED make a longer run."""

import os
import random
import re
from pathlib import Path

from support.golden import golden_cases

from minippl import resources
from minippl.errors import ModelError
from minippl.frontend.stan.parser import parse
from minippl.frontend.typecheck.checker import check
from minippl.frontend.typecheck.lints import lint
from minippl.library import registry

ROUNDS = int(os.environ.get("MINIPPL_FUZZ_ROUNDS", "1500"))
SEED = int(os.environ.get("MINIPPL_FUZZ_SEED", "1"))

NOISE = [*"\0\t\r\n\"'#\\.,;:|?~<>=()[]{}−’é\ufeff\ud800", "/*", "//", "<-", "#include ", "1e", "9" * 5000]
DECLARATIONS = """
functions { real f(real a) { return a; } vector g(real t, vector y) { return y; } void h() { } }
data {
  int n; array[2] int ns; array[2, 2] int nss; real x; array[2] real xs; array[2, 2] real xss;
  row_vector[2] r; array[2] vector[2] vs; array[2] matrix[2, 2] ms; tuple(int, vector[2]) t;
}
parameters { real<lower=0> p; vector[2] v; matrix[2, 2] m; int k; }
"""
ATOMS = [*re.findall(r"(\w+);", DECLARATIONS), "f", "g", "h()", "1", "0.5", "[]", "target()"]
FORMS = [
    "{}[{}]",
    "{}[{}:, {}]",
    "{}'",
    "({}).2",
    "(-{})",
    "(!{})",
    "({} ? {} : {})",
    "{{{}, {}}}",
    "[{}, {}]",
]
FORMS += [
    f"({{}} {each} {{}})" for each in ("+", "*", "/", "%", "%/%", "\\", ".*", "^", ".^", "<", "&&", ",")
]
STATEMENTS = ["target += {};", "{} = {};", "{} *= {};", "for (i in {}) print(i, {});", "vector[{}] w = {};"]


def survives(text):
    """Whether the program is legal. If it is not, its message must be printable and located."""
    try:
        program = parse(text)
        check(program)
    except ModelError as error:
        assert str(error).startswith("<model>")
        return False
    assert all(each.text.startswith("<model>") for each in lint(program))
    return True


def test_damaged_text():
    rng = random.Random(SEED)
    texts = [path.read_text(encoding="utf-8") for path in sorted(resources.folder("models").glob("*.ppl"))]
    for path in sorted(Path(__file__).parents[1].glob("*/bad_programs.txt")):
        texts += [case.values[1] for case in golden_cases(path)]
    samples = [re.findall(r"\w+|\s+|.", text) for text in texts]
    outcomes = set()
    for _ in range(ROUNDS):
        words = list(rng.choice(samples))
        for _ in range(rng.randint(1, 3)):
            start, donor = (
                rng.randrange(len(words) + 1),
                rng.choice([NOISE, words or NOISE, rng.choice(samples)]),
            )
            first = rng.randrange(len(donor))
            words[start : start + rng.choice([0, 1, 1, 5])] = donor[first : first + rng.choice([0, 1, 1, 5])]
        outcomes.add(survives("".join(words)))
    assert outcomes == {True, False}


def test_random_types():
    rng, names = random.Random(SEED), sorted(registry.names())

    def arguments(depth):
        return ", ".join(expression(depth) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3, 4, 5])))

    def expression(depth):
        if depth == 0 or rng.random() < 0.4:
            return rng.choice(ATOMS)
        if rng.random() < 0.5:
            return f"{rng.choice(names)}({arguments(depth - 1)})"
        return rng.choice(FORMS).format(*(expression(depth - 1) for _ in range(3)))

    families = [name[:-5] for name in names if name.endswith(("_lpdf", "_lpmf"))]
    outcomes = set()
    for _ in range(ROUNDS):
        draw = f"{{}} ~ {rng.choice(families)}({', '.join(rng.choices(ATOMS, k=rng.randrange(4)))})"
        form = rng.choice([*STATEMENTS, draw + ";", draw + " T[{}, ];"])
        outcomes.add(survives(f"{DECLARATIONS} model {{ {form.format(expression(2), expression(1))} }}"))
    assert outcomes == {True, False}
