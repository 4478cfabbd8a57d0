from pathlib import Path

import pytest
from support.golden import compare, golden_cases

from minippl.errors import ModelError
from minippl.syntax.parser import parse

GOLDEN = Path(__file__).with_name("bad_programs.txt")


@pytest.mark.parametrize(("title", "program", "expected"), golden_cases(GOLDEN))
def test_message(title, program, expected):
    with pytest.raises(ModelError) as caught:
        parse(program, "bad.ppl")
    compare(GOLDEN, title, expected, str(caught.value))
