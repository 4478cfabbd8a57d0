from pathlib import Path

import pytest
from support.golden import compare, golden_cases

from minippl.errors import ModelError
from minippl.frontend.stan.parser import parse
from minippl.frontend.typecheck.checker import check

GOLDEN = Path(__file__).with_name("bad_programs.txt")


@pytest.mark.parametrize(("title", "program", "expected"), golden_cases(GOLDEN))
def test_message(title, program, expected):
    parsed = parse(program, "bad.ppl")
    with pytest.raises(ModelError) as caught:
        check(parsed)
    compare(GOLDEN, title, expected, str(caught.value))
