"""The errors about names and types that take some work to word."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from minippl.errors import ModelError, Span
from minippl.frontend import tree
from minippl.frontend.stan import removed
from minippl.frontend.typecheck import unsupported
from minippl.frontend.typecheck.scope import Scope
from minippl.library import registry
from minippl.library.types import INT, REAL, ROW_VECTOR, VECTOR, Type

_MOST_SIGNATURES = 10
_SUFFIX = "_(lu?p[dm]f|cdf|lc?cdf|rng)$"

# The distributions of BUGS and JAGS, with their arguments, as they are written here.
_BUGS = {
    "dnorm(mu, tau)": "normal(mu, 1 / sqrt(tau)): it takes a standard deviation, not a precision",
    "dlnorm(mu, tau)": "lognormal(mu, 1 / sqrt(tau)): it takes a standard deviation, not a precision",
    "dt(mu, tau, nu)": "student_t(nu, mu, 1 / sqrt(tau))",
    "dlogis(mu, tau)": "logistic(mu, 1 / tau)",
    "ddexp(mu, tau)": "double_exponential(mu, 1 / tau)",
    "dweib(shape, lambda)": "weibull(shape, lambda^(-1 / shape))",
    "dgamma(shape, rate)": "gamma(shape, rate)",
    "dexp(rate)": "exponential(rate)",
    "dchisqr(nu)": "chi_square(nu)",
    "dbeta(a, b)": "beta(a, b)",
    "dunif(a, b)": "uniform(a, b)",
    "dpar(alpha, c)": "pareto(c, alpha)",
    "dbern(p)": "bernoulli(p)",
    "dbin(p, n)": "binomial(n, p)",
    "dpois(lambda)": "poisson(lambda)",
    "dnegbin(p, r)": "neg_binomial(r, p / (1 - p))",
    "dcat(p)": "categorical(p)",
    "dmulti(p, n)": "multinomial(p)",
    "ddirch(alpha)": "dirichlet(alpha)",
    "dmnorm(mu, Omega)": "multi_normal_prec(mu, Omega)",
    "dwish(R, k)": "wishart(k, inverse(R))",
}
_FOREIGN = {
    "length": "size",
    "len": "size",
    "nrow": "rows",
    "ncol": "cols",
    "t": "transpose",
    "ln": "log",
    "ilogit": "inv_logit",
    "expit": "inv_logit",
    "plogis": "inv_logit",
    "pnorm": "Phi",
    "qnorm": "inv_Phi",
    "inprod": "dot_product",
    **registry.OTHER_NAMES,
}


def listed(types: Iterable[Type]) -> str:
    return ", ".join(map(str, types))


def _did_you_mean(name: str, known: Iterable[str]) -> str | None:
    import difflib

    by_lower = {each.lower(): each for each in known}
    near = difflib.get_close_matches(_FOREIGN.get(name, name).lower(), by_lower, 1, 0.7)
    return f"Did you mean '{by_lower[near[0]]}'?" if near else None


def _functions(scope: Scope) -> list[str]:
    return [*registry.names(), *scope.functions]


def _families(scope: Scope) -> list[str]:
    return [name[:-5] for name in _functions(scope) if name.endswith(("_lpdf", "_lpmf"))]


def _from_bugs(name: str) -> str | None:
    return next((f"BUGS's {old} is {new}." for old, new in _BUGS.items() if old.startswith(f"{name}(")), None)


def unknown_variable(node: tree.Name, scope: Scope) -> ModelError:
    name = node.name
    if name == "lp__" and (error := removed.find(node.span)):
        return error
    if name in scope.functions:
        return ModelError(
            f"'{name}' is a function, not a variable", node.span, f"Call it, as in {name}(...)."
        )
    if name.lower() in ("true", "false"):
        hint = "Write 1 for true and 0 for false."
    elif later := scope.block_variables.get(name):
        hint = f"It is declared on line {later.line}, and can be used only after that."
    elif (ended := scope.ended.get(name)) and ended.role != "argument":
        hint = f"The '{name}' of line {ended.span.line} is local to its own braces or loop."
    elif name == "pi":
        hint = "Write pi()."
    else:
        hint = _did_you_mean(name, [*scope.variables, *scope.functions]) or ""
    if scope.function and name in scope.block_variables:
        hint = "A function sees only its own arguments, so pass it as one."
    return ModelError(f"'{name}' is not declared", node.span, hint or None)


def unknown_function(call: tree.Call, scope: Scope) -> ModelError:
    name, families = call.name, _families(scope)
    span = call.span._replace(end=call.span.start + len(name))
    if reason := unsupported.reason(name):
        return ModelError(reason, span)
    if name in removed.FUNCTIONS or (
        name.endswith("_log") and re.sub("(_c?cdf)?_log$", "", name) in families
    ):
        return removed.error(f"'{name}' has been removed from Stan", call.span)
    family = re.sub(_SUFFIX, "", name)
    if name in scope.variables:
        return ModelError(f"'{name}' is a variable, not a function", span, f"To index it, write {name}[...].")
    if family in families:
        forms = sorted(each for each in _functions(scope) if re.fullmatch(family + _SUFFIX, each))
        hint: str | None = f"The functions of the distribution '{family}' are: {', '.join(forms)}."
    else:
        hint = _from_bugs(name) or _did_you_mean(name, _functions(scope))
    return ModelError(f"there is no function '{name}'", span, hint)


def unknown_distribution(density: tree.Call, scope: Scope) -> ModelError:
    name, (source, _, end) = density.name, density.span
    start = source.text.find(name, source.text.find("~", density.arguments[0].span.end, end), end)
    span = Span(source, start, start + len(name)) if start >= 0 else density.span
    if reason := unsupported.reason(name):
        return ModelError(reason, span)
    if re.search(_SUFFIX, name):
        hint: str | None = f"After ~, leave out the suffix: {re.sub(_SUFFIX, '', name)}(...)."
    elif f"{name}_log" in scope.functions:
        hint = f"The suffix _log has been removed. Rename {name}_log to {name}_lpdf, or _lpmf for ints."
    elif name.lower().startswith("half"):
        hint = "For a half distribution, declare the parameter with <lower=0> and use the whole one."
    else:
        hint = _from_bugs(name) or _did_you_mean(name, _families(scope))
    return ModelError(f"there is no distribution '{name}'", span, hint)


def missing_bar(call: tree.Call) -> ModelError:
    return removed.error(f"'{call.name}' needs | after its first argument, not a comma", call.span)


def _signature(function: tree.FunctionDefinition) -> str:
    return f"{function.name}({listed(each.type for each in function.parameters)}) -> {function.result}"


def _lines(heading: str, lines: list[str]) -> str:
    more = [f"and {len(lines) - _MOST_SIGNATURES} more"] * (len(lines) > _MOST_SIGNATURES)
    return "\n    ".join([heading, *lines[:_MOST_SIGNATURES], *more])


def mismatch(call: tree.Call, names: list[str], scope: Scope) -> ModelError:
    types = [argument.type for argument in call.arguments]
    if call.operator:
        operands = " and ".join(map(str, types))
        return ModelError(
            f"{call.operator} cannot be applied to {operands}", call.span, _operator_advice(call)
        )
    known = [_signature(each) for name in names for each in scope.functions.get(name, [])]
    for definition in (each for name in names for each in registry.lookup(name)):
        # A rule is listed if it can describe itself.
        known += [definition.name + each for each in map(str, definition.signatures) if each.startswith("(")]
    hint = _lines("Its signatures are:", known) if known else None
    if names == [call.name] or call.name != re.sub(_SUFFIX, "", call.name):
        return ModelError(f"'{call.name}' cannot take ({listed(types)})", call.span, hint)
    return ModelError(
        f"the types in {types[0]} ~ {call.name}({listed(types[1:])}) do not fit", call.span, hint
    )


def _operator_advice(call: tree.Call) -> str | None:
    types = [argument.type for argument in call.arguments]
    if call.operator == "%" and all(each.is_scalar for each in types):
        return "For reals, use fmod."
    if call.name.startswith("logical"):
        return "Compare the elements in a loop."
    if any(each.dims for each in types):
        return "Arrays have no arithmetic. Declare a vector, or convert with to_vector."
    if call.operator in ("*", "/", "^"):
        return f"To work element by element, write .{call.operator} in its place."
    return "Transpose one of them with '." if set(types) == {VECTOR, ROW_VECTOR} else None


def ambiguous(functions: list[tree.FunctionDefinition], types: Sequence[Type], span: Span) -> ModelError:
    hint = _lines("These fit equally well:", [_signature(each) for each in functions])
    return ModelError(f"the call of '{functions[0].name}' with ({listed(types)}) is ambiguous", span, hint)


def wrong_callback(
    call: tree.Call, passed: tree.Name, types: Sequence[Type], result: Type, scope: Scope
) -> ModelError:
    message = f"'{call.name}' needs a function that takes ({listed(types)}) and returns {result}"
    return ModelError(
        message, passed.span, _lines("It was given:", list(map(_signature, scope.functions[passed.name])))
    )


def not_int(node: tree.Expression, what: str, wanted: str = "an int") -> ModelError:
    hint = None
    if node.type.base == "real" and isinstance(node, tree.Name | tree.Index):
        hint = "If it holds whole numbers, declare it with int."
    return ModelError(f"{what} must be {wanted}, not {node.type}", node.span, hint)


def not_a_condition(node: tree.Expression) -> ModelError:
    hint = f"Write {node.span.text} != 0." if node.type == REAL else None
    return ModelError(f"a condition must be an int, not {node.type}", node.span, hint)


def unassignable(name: str, wanted: Type, value: tree.Expression) -> ModelError:
    given, hint = value.type, None
    if {wanted, given} == {VECTOR, ROW_VECTOR}:
        hint = "Transpose the value with '."
    elif (wanted, given) == (INT, REAL):
        hint = "A real never becomes an int by itself. Declare a real, or convert with to_int."
    elif wanted.rank == given.rank == 1 and "tuple" not in (wanted.base, given.base) and wanted.base != "int":
        hint = f"Convert it with {'to_array_1d' if wanted.dims else f'to_{wanted}'}."
    elif given.is_scalar and wanted.rank:
        hint = f"To fill it with one value, use {'rep_array' if wanted.dims else f'rep_{wanted}'}."
    return ModelError(
        f"'{name}' has type {wanted}, so it cannot be given a value of type {given}", value.span, hint
    )
