import pytest

from minippl.data.reading import read_data
from minippl.errors import DataError
from minippl.frontend.stan.parser import parse
from minippl.frontend.typecheck.checker import check


@pytest.fixture(scope="session")
def declare():
    def declarations(block):
        program = parse(f"data {{ {block} }}", "m.ppl", None)
        check(program)
        return program.declarations("data")

    return declarations


@pytest.fixture
def read(declare, tmp_path, monkeypatch):
    """Reads sources for a data block. A source (name, content) is first written to a file."""
    monkeypatch.chdir(tmp_path)

    def written(source):
        if type(source) is not tuple:
            return source
        name, content = source
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return lambda block, *sources, **settings: read_data(declare(block), [*map(written, sources)], settings)


@pytest.fixture
def refusal(read):
    def message(block, *sources, **settings):
        with pytest.raises(DataError) as caught:
            read(block, *sources, **settings)
        return str(caught.value)

    return message
