"""The folders that ship with minippl but lie beside the package in a checkout."""

from pathlib import Path


def folder(name: str) -> Path:
    """`grammar` or `models`: inside the package once installed from a wheel, otherwise beside it."""
    package = Path(__file__).resolve().parent
    return package / name if (package / name).is_dir() else package.parent / name
