"""Kernels: functions in a subset of Python that run while compiling and leave IR behind.

Whatever involves only Python objects is simply evaluated, so `None`, tuples, functions and shapes'
lengths specialise a kernel. `if`, `while`, `range`, `and`, `or` and comparisons on staged values become
native code. Differences from Python: `//` and `%` round toward zero, `>>` is logical, a variable keeps
its type through a loop, and an array chosen by a run-time branch is a copy unless both views share a buffer.
"""

from __future__ import annotations

import ast
import builtins
import linecache
import operator
import textwrap
from collections.abc import Callable, Iterable, Iterator
from functools import cache, reduce, wraps
from inspect import signature
from types import CodeType
from typing import Any, TypeVar

from minippl.compiler.ir import arrays, ops
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.builder import known
from minippl.compiler.ir.flow import BREAK, CONTINUE, RETURN, Flow, is_scalar
from minippl.compiler.ir.nodes import Value

Callee = TypeVar("Callee", bound=Callable[..., Any])


def kernel(function: Callee) -> Callee:
    """Mark a function as a kernel. Calling it, from a kernel or from staged Python, inlines it."""
    if function.__name__ == "<lambda>":  # it has no statements, so it runs as staged Python
        return function

    @wraps(function)
    def inline(*args: Any, **kwargs: Any) -> Any:
        code = function.__code__
        if kwargs or len(args) != code.co_argcount or code.co_kwonlyargcount or code.co_flags & 0x0C:
            bound = signature(function).bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = dict(bound.arguments)
        else:
            arguments = dict(zip(code.co_varnames, args, strict=False))
        return _Interpreter(function, arguments).run()

    return inline  # type: ignore[return-value]


@cache
def _parse(code: CodeType) -> tuple[ast.FunctionDef, bool]:
    """A function's definition, and whether it returns from inside a loop. Its file is not parsed whole."""
    lines = linecache.getlines(code.co_filename)
    start = next(
        i for i in range(code.co_firstlineno - 1, len(lines)) if lines[i].lstrip().startswith("def ")
    )
    margin = lines[start].index("def ") + 1
    ends = (i for i in range(start + 1, len(lines)) if lines[i][:margin].strip() not in ("", ")", "#"))
    text = "\n" * start + textwrap.dedent("".join(lines[start : next(ends, len(lines))]))
    definition = ast.parse(text).body[0]
    assert isinstance(definition, ast.FunctionDef)
    loops = (each for each in _statements(definition.body) if isinstance(each, ast.For | ast.While))
    return definition, any(RETURN in _jumps(each.body) for each in loops)


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield node
        if isinstance(node, ast.For | ast.While | ast.If):
            yield from _statements(node.body + node.orelse)


def _jumps(body: Iterable[ast.AST]) -> set[int]:
    found = set()
    for node in body:
        if isinstance(node, ast.For | ast.While):
            found |= _jumps(node.body) & {RETURN}
        elif isinstance(node, ast.If):
            found |= _jumps(node.body + node.orelse)
        elif isinstance(node, ast.Break | ast.Return):
            found.add(BREAK if isinstance(node, ast.Break) else RETURN)
    return found


def _variadic(staged: Callable[[Any, Any], Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: (
        reduce(staged, args) if any(isinstance(each, Value) for each in args) else plain(*args)
    )


def _staged(staged: Callable[[Any], Any], plain: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: staged(x) if isinstance(x, Value | Array) else plain(x)


_BUILTINS: dict[str, Any] = {
    "len": _staged(lambda x: x.shape[0], len),
    "abs": _staged(lambda x: arrays.elementwise(ops.absolute, x), abs),
    "float": _staged(arrays.as_real, float),
    "int": _staged(ops.truncate, int),
    "min": _variadic(ops.minimum, min),
    "max": _variadic(ops.maximum, max),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: _variadic(ops.eq, operator.eq), ast.NotEq: _variadic(ops.ne, operator.ne),
    ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda a, b: a in b, ast.NotIn: lambda a, b: a not in b,
    ast.USub: operator.neg, ast.UAdd: lambda x: x, ast.Not: _staged(ops.not_, operator.not_),
}  # fmt: skip


def _condition(value: Any) -> Any:
    return value if isinstance(value, Value) else bool(value)


class _Interpreter:
    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        self.function, self.code = function, function.__code__
        self.definition, returns_from_loops = _parse(self.code)
        self.flow = Flow(arguments, returns_from_loops)

    def run(self) -> Any:
        self.block(self.definition.body)
        return self.flow.result

    def block(self, statements: list[ast.stmt]) -> None:
        self.flow.sequence(statements, self.statement)

    def statement(self, node: ast.stmt) -> None:
        try:
            getattr(self, f"run_{type(node).__name__}")(node)
        except (TypeError, AttributeError, NameError, ValueError, AssertionError, IndexError) as error:
            error.add_note(f"in the kernel {self.code.co_name}, {self.code.co_filename}:{node.lineno}")
            raise

    def run_Pass(self, node: ast.Pass) -> None:
        pass

    def run_Assert(self, node: ast.Assert) -> None:
        assert self.value(node.test)

    def run_Expr(self, node: ast.Expr) -> None:
        self.value(node.value)

    def run_Assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self.assign(target, value)

    def run_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.value(node.value))

    def run_AugAssign(self, node: ast.AugAssign) -> None:
        value, apply = self.value(node.value), _OPERATORS[type(node.op)]
        if isinstance(node.target, ast.Subscript):
            array, key = self.value(node.target.value), self.value(node.target.slice)
        else:
            array, key = self.value(node.target), ()
        if not isinstance(array, Stored):
            self.assign(node.target, apply(self.value(node.target), value))
        elif isinstance(node.op, ast.Add | ast.Sub):
            array.write(key, value if isinstance(node.op, ast.Add) else -value, adds=True)
        else:
            array[key] = apply(array[key], value)

    def assign(self, target: ast.expr, value: Any, computes: bool = True) -> None:
        if isinstance(target, ast.Name):
            # A named array is computed at once, as in NumPy: later writes must not change it.
            self.flow.variables[target.id] = arrays.stored(value) if computes else value
        elif isinstance(target, ast.Subscript):
            self.value(target.value)[self.value(target.slice)] = value
        elif isinstance(target, ast.Tuple):
            for each, item in zip(target.elts, value, strict=True):
                self.assign(each, item, computes)
        else:
            raise TypeError("a kernel assigns only to names and elements")

    def run_Return(self, node: ast.Return) -> None:
        value = None if node.value is None else self.value(node.value)
        returns_real = isinstance(self.definition.returns, ast.Name) and self.definition.returns.id == "float"
        self.flow.jump(RETURN, ops.real(value) if returns_real and is_scalar(value) else value)

    def run_Break(self, node: ast.Break) -> None:
        self.flow.jump(BREAK)

    def run_Continue(self, node: ast.Continue) -> None:
        self.flow.jump(CONTINUE)

    def run_If(self, node: ast.If) -> None:
        condition = _condition(self.value(node.test))
        self.flow.branch(condition, lambda: self.block(node.body), lambda: self.block(node.orelse))

    def run_While(self, node: ast.While) -> None:
        self.flow.repeat(
            lambda: self.value(node.test), _assigned(node), _jumps(node.body), lambda: self.block(node.body)
        )

    def run_For(self, node: ast.For) -> None:
        def iteration(item: Any) -> None:
            self.assign(node.target, item, computes=False)
            self.block(node.body)

        over, step = node.iter, 1
        if _is_call(over, "reversed") and _is_call(over.args[0], "range"):  # type: ignore[attr-defined]
            over, step = over.args[0], -1  # type: ignore[attr-defined]
        if _is_call(over, "range"):
            bounds = [self.value(each) for each in over.args]  # type: ignore[attr-defined]
            start, stop = bounds if len(bounds) > 1 else (0, bounds[0])
            self.flow.count(start, stop, _assigned(node), _jumps(node.body), iteration, step)
        else:  # any other iterable is a Python one, and the loop is unrolled
            assert BREAK not in _jumps(node.body), "an unrolled loop cannot break"
            self.flow.sequence(list(self.value(over)), iteration)

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self.look_up(name)
            case ast.Constant(constant):
                return constant
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](self.value(left), self.value(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self.value(operand))
            case ast.Call(callee, args, keywords):
                named = {str(each.arg): self.value(each.value) for each in keywords}
                return self.value(callee)(*self.values(args), **named)
            case ast.Attribute(base, name):
                return getattr(self.value(base), name)
            case ast.Subscript(base, key):
                return self.value(base)[self.value(key)]
            case ast.Slice(lower, upper, None):
                return slice(*(None if each is None else self.value(each) for each in (lower, upper)))
            case ast.Tuple(items) | ast.List(items):
                return tuple(self.values(items))
            case ast.Compare(first, operators, rest):
                sides = self.values([first, *rest])
                tests = (_OPERATORS[type(op)](*sides[i : i + 2]) for i, op in enumerate(operators))
                return reduce(operator.and_, tests)
            case ast.BoolOp(op, operands):
                return self.short_circuit(isinstance(op, ast.And), operands)
            case ast.IfExp(test, then, otherwise):
                condition = _condition(self.value(test))
                return self.flow.choose(condition, lambda: self.value(then), lambda: self.value(otherwise))
            case ast.Lambda(parameters, body):
                names, seen = [each.arg for each in parameters.args], dict(self.flow.variables)
                return lambda *args: self.nested({**seen, **dict(zip(names, args, strict=True))}).value(body)
            case ast.ListComp(item, [source]) | ast.GeneratorExp(item, [source]) if not source.ifs:
                inner, found = self.nested(self.flow.variables), []
                for each in self.value(source.iter):
                    inner.assign(source.target, each, computes=False)
                    found.append(inner.value(item))
                return tuple(found)
            case ast.JoinedStr(parts):
                return "".join(str(self.value(each)) for each in parts)
            case ast.FormattedValue(inner_value):
                return self.value(inner_value)
        raise TypeError(f"a kernel cannot contain {ast.unparse(node)}")

    def values(self, nodes: list[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            found += self.value(node.value) if isinstance(node, ast.Starred) else [self.value(node)]
        return found

    def nested(self, variables: dict[str, Any]) -> _Interpreter:
        return _Interpreter(self.function, variables)

    def short_circuit(self, is_and: bool, operands: list[ast.expr]) -> Any:
        first = _condition(self.value(operands[0]))
        if len(operands) == 1:
            return ops.truth(first) if known(first) is None else bool(known(first))
        arms = [lambda: self.short_circuit(is_and, operands[1:]), lambda: not is_and]
        return self.flow.choose(first, *(arms if is_and else reversed(arms)))

    def look_up(self, name: str) -> Any:
        if name in self.flow.variables:
            return self.flow.variables[name]
        if name in self.code.co_varnames:
            raise NameError(f"{name} is not set on every path, or was set inside a loop that has ended")
        if name in self.code.co_freevars:
            assert self.function.__closure__
            return self.function.__closure__[self.code.co_freevars.index(name)].cell_contents
        for scope in (self.function.__globals__, _BUILTINS, vars(builtins)):
            if name in scope:
                return scope[name]
        raise NameError(f"{name} is not defined")


def _is_call(node: ast.expr, name: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == name


@cache
def _assigned(loop: ast.For | ast.While) -> list[str]:
    def names(target: ast.expr | None) -> list[str]:
        if isinstance(target, ast.Tuple):
            return [name for each in target.elts for name in names(each)]
        return [target.id] if isinstance(target, ast.Name) else []

    targets = (getattr(each, "targets", [getattr(each, "target", None)]) for each in _statements(loop.body))
    return list(dict.fromkeys(name for some in targets for each in some for name in names(each)))
