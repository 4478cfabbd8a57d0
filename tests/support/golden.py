"""Files of programs with the message that each must give.

A case is `=== title`, the program, a line `---`, and the message. After a deliberate change of wording,
run the tests with MINIPPL_UPDATE_GOLDEN=1 and read the diff.
"""

import os
import re

import pytest

_CASE = re.compile(r"^=== (.*)\n((?s:.*?))^---\n((?s:.*?))\n*(?=^===|\Z)", re.MULTILINE)


def golden_cases(path):
    """Parameters `title, program, expected` for a test."""
    cases = _CASE.findall(path.read_text(encoding="utf-8"))
    return [pytest.param(*case, id=case[0]) for case in cases]


def compare(path, title, expected, actual):
    if os.environ.get("MINIPPL_UPDATE_GOLDEN") and actual != expected:
        text = path.read_text(encoding="utf-8")
        case = next(each for each in _CASE.finditer(text) if each[1] == title)
        path.write_text(f"{text[: case.start(3)]}{actual}\n\n{text[case.end() :]}", encoding="utf-8")
    else:
        assert actual == expected
