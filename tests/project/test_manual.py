"""The manual's examples run, its links lead somewhere, and it lists all that there is."""

import inspect
import re
import subprocess
import sys

import pytest
from project import examples
from project.examples import FENCE, PAGES, ROOT, blocks

import minippl
from minippl.cli.commands import COMMANDS

RUN = {"sh", "python"}
SHOWN = {"stan", "json", "csv", "r", "text", "console", "toml", "mermaid", "jags"}
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [each for each in targets if "://" not in each]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


def run_examples(page):
    return subprocess.run([sys.executable, examples.__file__, page], capture_output=True, text=True)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if RUN & {each.language for each in blocks(page)}], ids=lambda p: p.name
)
def test_examples_run(page):
    done = run_examples(page)
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ("```sh\nminippl check absent.ppl\nminippl example\n```", "page.md:3: this example failed"),
        ("```python\nimport minippl\nminippl.absent\n```", 'page.md", line 5'),
    ],
)
def test_a_broken_example_is_noticed(tmp_path, block, cause):
    (tmp_path / "page.md").write_text(f"# Page\n\n{block}\n")
    done = run_examples(tmp_path / "page.md")
    assert done.returncode != 0
    assert cause in done.stderr


@every_page
def test_no_block_escapes_by_its_label(page):
    assert {each.language for each in blocks(page)} <= RUN | SHOWN
    assert "```" not in prose(page)


@every_page
def test_links_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_page_is_listed():
    readme, *others = PAGES
    assert set(others) <= {ROOT / link for link in links(readme)}


def test_every_command_is_documented():
    text = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    assert [name for name in COMMANDS if f"| `{name}" not in text] == []


def test_every_public_name_is_documented():
    text = (ROOT / "docs/python-api.md").read_text(encoding="utf-8")
    names = [f"minippl.{name}" for name in minippl.__all__]
    for kind in (minippl.Model, minippl.Posterior, minippl.Fit):
        owner = kind.__name__.lower()
        names += [f"{owner}.{name}" for name, _ in inspect.getmembers(kind) if not name.startswith("_")]
    assert [name for name in names if name.lower() not in text.lower()] == []
