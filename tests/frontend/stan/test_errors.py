from pathlib import Path

import pytest
from support.golden import compare, golden_cases

from minippl.errors import ModelError
from minippl.frontend.stan.parser import parse

GOLDEN = Path(__file__).with_name("bad_programs.txt")


@pytest.mark.parametrize(("title", "program", "expected"), golden_cases(GOLDEN))
def test_message(title, program, expected):
    with pytest.raises(ModelError) as caught:
        parse(program, "bad.ppl")
    compare(GOLDEN, title, expected, str(caught.value))


def test_a_very_long_line_is_cut_around_the_fault():
    with pytest.raises(ModelError) as caught:
        parse("model { " + "a = 1; " * 500 + "@ " + "a = 1; " * 500 + "}")
    _, line, carets = str(caught.value).split("\n")
    assert len(line) < 220
    assert line[carets.index("^")] == "@"
