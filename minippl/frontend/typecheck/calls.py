"""Choosing the overload that a call means, and the rules that go with a function's suffix."""

from __future__ import annotations

from collections.abc import Sequence

from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.frontend.tree import Overload
from minippl.frontend.typecheck import messages, signatures
from minippl.frontend.typecheck.promotion import total_promotions
from minippl.frontend.typecheck.scope import Place, Scope
from minippl.library import registry
from minippl.library.types import FUNCTION, Type

DENSITIES = ("_lpdf", "_lpmf")
CONDITIONED = (*DENSITIES, "_lupdf", "_lupmf", "_cdf", "_lcdf", "_lccdf")

READS_TARGET = Place(("transformed parameters", "model"), ("_lp",))
ADDS_JACOBIAN = Place(("transformed parameters",), ("_jacobian",))
_UNNORMALISED = Place(("model",), (*DENSITIES, "_lp"))
_PLACES = {
    "_rng": Place(("transformed data", "generated quantities"), ("_rng",)),
    "_lp": READS_TARGET,
    "_jacobian": ADDS_JACOBIAN,
    "_lupdf": _UNNORMALISED,
    "_lupmf": _UNNORMALISED,
}


def normalised(name: str) -> str:
    """Constants are always kept, so `_lupdf` is `_lpdf`."""
    return f"{name[:-4]}{name[-3:]}" if name.endswith(("_lupdf", "_lupmf")) else name


def exists(name: str, scope: Scope) -> bool:
    return name in scope.functions or bool(registry.lookup(name))


def resolve_call(call: tree.Call, scope: Scope) -> Type:
    """Resolves a call that is written out, once its arguments have their types."""
    name = normalised(call.name)
    if call.has_bar and not name.endswith(CONDITIONED):
        raise ModelError(
            f"'{name}' is not a probability function, so it takes no |", call.span, "Use a comma."
        )
    if not call.has_bar and name.endswith(CONDITIONED) and len(call.arguments) > 1:
        raise messages.missing_bar(call)
    _check_place(call.name, call, scope)
    return resolve(call, [name], scope)


def resolve(call: tree.Call, names: list[str], scope: Scope) -> Type:
    """Binds a call to the best overload of any of these names, and gives it that name."""
    types = [argument.type for argument in call.arguments]
    overload = best_overload(names, types, call, scope)
    if overload is None:
        raise messages.mismatch(call, names, scope)
    call.overload, call.name, call.type = overload, overload.callee.name, overload.result
    if isinstance(overload.callee, tree.FunctionDefinition):
        for argument, parameter in zip(call.arguments, overload.callee.parameters, strict=True):
            if parameter.data_only and not scope.is_data(argument):
                hint = (
                    "It cannot depend on a parameter, a local real, or an argument that is not marked `data`."
                )
                raise ModelError(
                    f"the argument '{parameter.name}' of '{call.name}' must be data", argument.span, hint
                )
    for argument in call.arguments:
        if isinstance(argument, tree.Name) and argument.type == FUNCTION:
            _check_callback(call, argument, scope)
    return overload.result


def best_overload(names: list[str], types: Sequence[Type], call: tree.Call, scope: Scope) -> Overload | None:
    """The one with the fewest promotions. A tie goes to the user's function, then to the first built-in."""
    own = None if call.operator else _best_of_user(names, types, call, scope)
    candidates = [own] if own else []
    for definition in (each for name in names for each in registry.lookup(name)):
        if FUNCTION not in types or definition.callback:
            matches = (signatures.match(signature, types) for signature in definition.signatures)
            candidates += [Overload(definition, *found) for found in matches if found]
    return min(candidates, key=lambda each: _cost(types, each), default=None)


def _cost(types: Sequence[Type], overload: Overload) -> int:
    return total_promotions(types, overload.parameters) or 0


def _best_of_user(names: list[str], types: Sequence[Type], at: tree.Node, scope: Scope) -> Overload | None:
    overloads = [
        Overload(function, tuple(each.type for each in function.parameters), function.result)
        for name in names
        for function in scope.functions.get(name, [])
    ]
    fitting = [each for each in overloads if total_promotions(types, each.parameters) is not None]
    fewest = min((_cost(types, each) for each in fitting), default=0)
    best = [each for each in fitting if _cost(types, each) == fewest]
    if len(best) > 1:
        raise messages.ambiguous([each.callee for each in best], types, at.span)
    return best[0] if best else None


def _check_place(name: str, at: tree.Node, scope: Scope) -> None:
    for suffix, place in _PLACES.items():
        if name.endswith(suffix):
            scope.require(place, f"'{name}'", at.span)


def _check_callback(call: tree.Call, passed: tree.Name, scope: Scope) -> None:
    if passed.name.endswith(("_rng", "_lp", "_jacobian")):
        raise ModelError(
            "a function whose name ends in _rng, _lp or _jacobian cannot be an argument", passed.span
        )
    _check_place(passed.name, passed, scope)
    passed.name = normalised(passed.name)
    types, result = call.overload.callee.callback(call.overload.parameters)
    found = _best_of_user([passed.name], types, passed, scope)
    if found is None or found.result != result:
        raise messages.wrong_callback(call, passed, types, result, scope)
    passed.function = found.callee
