"""The reference page is what the library's definitions say."""

import runpy
from pathlib import Path

WRITER = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "write_functions.py"))


def test_the_page_is_current():
    written = WRITER["PAGE"].read_text(encoding="utf-8")
    assert written == WRITER["page"](), "run: python docs/write_functions.py"


def test_every_signature_is_described():
    assert " at 0x" not in WRITER["page"](), "a signature that is a rule needs a __str__"
