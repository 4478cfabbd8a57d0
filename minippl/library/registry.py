"""The table of built-in functions. A module is imported only when a model names something in it."""

from __future__ import annotations

import json
import pkgutil
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from minippl.cache import cached, fingerprint
from minippl.library.types import Type

# A signature is a string such as "(vector, reals) -> real" (see `typecheck/signatures.py`), or a rule:
# a function from argument types to (parameter types, result type), or None where it does not apply.
Rule = Callable[[Sequence[Type]], tuple[Sequence[Type], Type] | None]
Signature = str | Rule


class Definition(NamedTuple):
    """One implementation of a name. `build` takes staged values and emits IR."""

    name: str
    signatures: tuple[Signature, ...]
    build: Callable[..., Any]
    module: str
    # For a higher-order function: given the types of all arguments, those that its function is called
    # with and the type that it must return.
    callback: Callable[[Sequence[Type]], tuple[Sequence[Type], Type]] | None = None
    distribution: Any = None  # the Distribution, for its _lpdf, _cdf, _rng and so on


OTHER_NAMES = {"gaussian": "normal", "laplace": "double_exponential"}  # for hints

_DEFINITIONS: dict[str, list[Definition]] = {}


def define(definition: Definition) -> None:
    _DEFINITIONS.setdefault(definition.name, []).append(definition)


def lookup(name: str) -> list[Definition]:
    """Every definition of a name; none if it is not built in."""
    for module in _index().get(name, []):
        import_module(module)
    return defined(name)


def defined(name: str) -> list[Definition]:
    """Those in the modules imported so far."""
    return sorted(_DEFINITIONS.get(name, []), key=lambda definition: definition.module)


def names() -> list[str]:
    """Those that a Stan program can spell."""
    return [each for each in _index() if "." not in each]


def distributions() -> list[Any]:
    """Every `Distribution`. This imports them all, which no fit should."""
    densities = (each for name in names() if name.endswith(("_lpdf", "_lpmf")) for each in lookup(name))
    return [each.distribution for each in densities if hasattr(each.distribution, "domains")]


@cache
def _index() -> dict[str, list[str]]:
    return dict(json.loads(cached("library", fingerprint("library"), _build_index)))


def _build_index() -> bytes:
    package = import_module("minippl.library")
    for module in pkgutil.walk_packages(package.__path__, "minippl.library."):
        import_module(module.name)
    homes = {name: sorted({each.module for each in found}) for name, found in _DEFINITIONS.items()}
    return json.dumps(homes).encode()
