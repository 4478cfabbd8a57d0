import random

import pytest

from minippl import resources
from minippl.errors import ModelError
from minippl.frontend import limits, tree
from minippl.frontend.operators import INFIX, PREFIX
from minippl.frontend.printer import show
from minippl.frontend.stan.parser import parse, parse_file

MODEL = "data { int N; } // résumé\nparameters { real mu; }\nmodel { mu ~ normal(0, N); }\n"


def statements(text):
    return parse(f"model {{ {text} }}").blocks["model"]


def expression(text):
    return statements(f"x = {text};")[0].value


def shape(node):
    """A tree without its spans."""
    if isinstance(node, list):
        return [shape(each) for each in node]
    if not isinstance(node, tree.Node):
        return type(node), node
    return type(node), [shape(getattr(node, name)) for name in node.__match_args__[1:]]


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("-x^2", "-(x^2)"),
        ("a^b^c", "a^(b^c)"),
        ("a .^ b .^ c", "a .^ (b .^ c)"),
        ("3.0 ^ -2 * a", "(3.0 ^ (-2)) * a"),
        ("a^b'", "a^(b')"),
        ("-a'", "-(a')"),
        ("a - b - c", "(a - b) - c"),
        ("a * b ./ c % d", "((a * b) ./ c) % d"),
        ("a * b %/% c", "a * (b %/% c)"),
        ("a * b \\ c", "a * (b \\ c)"),
        ("-a %/% b", "(-a) %/% b"),
        ("!a == b", "(!a) == b"),
        ("a < b == c > d", "(a < b) == (c > d)"),
        ("a || b && c", "a || (b && c)"),
        ("a ? b : c ? d : e", "a ? b : (c ? d : e)"),
        ("a[b ? c : d : e]", "a[(b ? c : d):e]"),
        ("a[, 1, ]", "a[:, 1, :]"),
        ("a./b", "a ./ b"),
        ("2./b", "2.0 / b"),
        ("a<-1", "a < (-1)"),
        ("t.1.2[3].1", "(((t.1).2)[3]).1"),
        ("{1_000, 1., .5, 1e3, .5E-1, 1_0.0_1}", "{1000, 1.0, 0.5, 1000.0, 0.05, 10.01}"),
        ("T[T] + T", "(T[(T)]) + (T)"),
        ("real_part + printed + lower_", "(real_part + printed) + lower_"),
    ],
)
def test_precedence_and_lexing(text, meaning):
    assert shape(expression(text)) == shape(expression(meaning))


def test_else_belongs_to_the_nearest_if():
    (outer,) = statements("if (a) if (b) x = 1; else x = 2;")
    assert outer.otherwise is None
    assert outer.then.otherwise.value.value == 2


def test_declarations():
    first, second = statements("array[2, 3] matrix<upper=1, lower=-a>[M, N] x, y = z;")
    declared = first.declared
    assert (first.name, first.value, second.name, second.value.name) == ("x", None, "y", "z")
    parts = [*declared.dims, *declared.sizes, declared.lower, declared.upper]
    assert [show(each) for each in parts] == ["2", "3", "M", "N", "-a", "1"]


def test_compound_assignment_and_truncation():
    update, draw, loop = statements("x[1] .*= 2; y ~ d(a) T[, 3]; for (n in 1:2) T[n] = 1;")
    assert (update.operator, update.value.name, show(update.value)) == (".*=", "elt_multiply", "x[1] .* 2")
    assert (show(draw.density), draw.lower, draw.upper.value) == ("d(y | a)", None, 3)
    assert show(loop.body.target) == "T[n]"


def test_spans_cover_parentheses():
    assert expression("(a + b) * f(c)").span.text == "(a + b) * f(c)"


FORMS = [
    *(f"({{}}) {operator} ({{}})" for operator in [*INFIX, "&&", "||"]),
    *(f"{operator}({{}})" for operator in PREFIX),
    *["({})'", "({})[({}):, {}].2", "({}) ? ({}) : ({})", "f_lpdf({} | {})", "[{}]", "({}, {})", "({},)"],
]


def random_expression(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(["a", "2", "0.5", "1e-30", "target()"])
    return rng.choice(FORMS).format(*(random_expression(rng, depth - 1) for _ in range(3)))


def test_printing_keeps_the_tree():
    rng = random.Random(1)
    for _ in range(500):
        parsed = expression(random_expression(rng, 3))
        assert shape(expression(show(parsed))) == shape(parsed)


@pytest.mark.parametrize(
    "text", ["a - (b - c) - d", "(-a)^b^-c", "-a^2 * (b + c)'", "(a ? b : c) + x[1, 2:, :]", "a / (b * c)"]
)
def test_printing_adds_no_parentheses(text):
    assert show(expression(text)) == text


@pytest.mark.parametrize(
    "content",
    [
        MODEL.replace("\n", "\r\n").encode(),
        MODEL.replace("\n", "\r").encode(),
        MODEL.encode("utf-8-sig"),
        MODEL.encode("latin-1"),
        MODEL.replace(" ", "\t").rstrip().encode(),
    ],
)
def test_files_as_editors_save_them(tmp_path, content):
    path = tmp_path / "mon modèle.ppl"
    path.write_bytes(content)
    blocks = parse_file(path).blocks
    assert shape(list(blocks.values())) == shape(list(parse(MODEL).blocks.values()))
    assert str(blocks["model"][0].span) == f"{path}:3:9"


def test_unreadable_files(tmp_path):
    (tmp_path / "wide.ppl").write_text(MODEL, encoding="utf-16")
    (tmp_path / "latin.ppl").write_text("data { real é; }", encoding="latin-1")
    for name, cause in {"wide.ppl": "as UTF-8", "latin.ppl": "not UTF-8", "no.ppl": "cannot read"}.items():
        with pytest.raises(ModelError, match=cause):
            parse_file(tmp_path / name)


def test_includes(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "outer.stan").write_text("real a;\n#include <inner.stan> // beside this file")
    (tmp_path / "parts" / "inner.stan").write_text("\nreal b; // no newline")
    (tmp_path / "model.ppl").write_text('// #include absent\ndata { #include "parts/outer.stan" real c; }')
    program = parse_file(tmp_path / "model.ppl")
    assert str(program.blocks["data"][1].span) == f"{tmp_path / 'parts' / 'inner.stan'}:2:1"
    assert [each.name for each in parse(program.text).blocks["data"]] == ["a", "b", "c"]


def test_runaway_includes(tmp_path):
    (tmp_path / "loop").write_text("#include loop")
    for level in range(30):
        (tmp_path / f"f{level}").write_text(f"#include f{level + 1}\n" * 2)
    (tmp_path / "f30").write_text("")
    for name, cause in {"loop": "includes itself", "f0": "200 includes at most"}.items():
        with pytest.raises(ModelError, match=cause):
            parse_file(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" " * limits.MAX_CHARACTERS, "1,000,000 characters"),
        ("x = " + "(" * 5000, "100 deep"),
        ("x = " + "-" * 5000 + "1;", "1000 deep"),
        ("x = 1" + " + 1" * 5000 + ";", "1000 deep"),
        ("if (a) x = 1; else " * 2000 + ";", "1000 deep"),
    ],
    ids=["size", "brackets", "signs", "terms", "branches"],
)
def test_limits(text, cause):
    with pytest.raises(ModelError, match=cause):
        statements(text)


def test_long_lists_are_not_deep():
    assert len(expression("{" + "1, " * 3000 + "1}").items) == 3001


def test_lark_alone_reads_the_grammar_and_the_gallery():
    grammar = (resources.folder("grammar") / "stan.lark").read_text(encoding="utf-8")
    lark = pytest.importorskip("lark").Lark(grammar, parser="lalr")
    paths = list(resources.folder("models").glob("*.ppl"))
    assert paths
    for path in paths:
        ours = [node for block in parse_file(path).blocks.values() for each in block for node in each.walk()]
        theirs = lark.parse(path.read_text(encoding="utf-8"))
        if not list(theirs.find_data("functions")):
            assert sum(isinstance(each, tree.Tilde) for each in ours) == len(list(theirs.find_data("tilde")))
