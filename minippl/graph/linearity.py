"""How each value depends on an unknown v: the *forms* that it can take, one for each way it is chosen."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from itertools import product

from minippl.compiler.ir.nodes import (
    BOOL,
    REAL,
    Alloc,
    Argument,
    Buffer,
    Call,
    Statement,
    Store,
    Value,
)
from minippl.graph.dependence import Dependence
from minippl.library.conjugacy import AFFINE, COMPLEMENT, IDENTITY, Form, Power

MATRIX_TIMES_VECTOR = "matrix_times_vector"
LINEAR_ROUTINES = (MATRIX_TIMES_VECTOR, "_matrix_times_matrix")  # (left, right, out)
_HIGHEST_POWER = 4


NOUGHT, OTHER = "nought", "other"
UNITY, CONSTANT, SCALED = Power(0, 0, True), Power(0), Power(1)
CONSTANTS = frozenset({NOUGHT, UNITY, CONSTANT})
_LINES = frozenset({*CONSTANTS, IDENTITY, SCALED, COMPLEMENT, Power(0, 1), AFFINE})

Forms = frozenset[Form]
_BINARY: Forms = frozenset({NOUGHT, UNITY})


def fits(forms: Forms, allowed: Sequence[Form]) -> bool:
    """Whether each form is a constant or one of those allowed, or a special case of one."""
    wider = _LINES if AFFINE in allowed else CONSTANTS
    return all(each in wider or each in allowed or _loosened(each) in allowed for each in forms)


def _loosened(form: Form) -> Form:
    return form._replace(is_bare=False) if isinstance(form, Power) else form


def _sum(a: Form, b: Form) -> Form:
    if NOUGHT in (a, b):
        return b if a == NOUGHT else a
    if _loosened(a) == _loosened(b):
        return _loosened(a)
    return AFFINE if a in _LINES and b in _LINES else OTHER


def _difference(a: Form, b: Form) -> Form:
    opposites: dict[Form, Form] = {IDENTITY: COMPLEMENT, COMPLEMENT: IDENTITY, UNITY: NOUGHT}
    return opposites[b] if a == UNITY and b in opposites else _sum(a, _loosened(b))


def _product(a: Form, b: Form) -> Form:
    if OTHER in (a, b):
        return OTHER
    if NOUGHT in (a, b):
        return NOUGHT
    if isinstance(a, Power) and isinstance(b, Power):
        found = Power(a.p + b.p, a.q + b.q, a.is_bare and b.is_bare)
        return found if max(abs(found.p), abs(found.q)) <= _HIGHEST_POWER else OTHER
    return AFFINE if a in CONSTANTS or b in CONSTANTS else OTHER


def _raised(form: Form, exponent: float) -> Form:
    if form in CONSTANTS:
        return form if form == UNITY else CONSTANT
    if not isinstance(form, Power) or (form.q and exponent != -1):
        return OTHER
    return _product(UNITY, Power(form.p * exponent, form.q * exponent, form.is_bare))


class Analysis:
    """With `is_linear`, only sums and multiples count, and they may mix units of several unknowns.

    Otherwise v is taken to be positive, and the result holds for values that have one unit in their scope.
    """

    def __init__(self, scopes: Sequence[Dependence], is_linear: bool) -> None:
        self.scopes, self.graph, self.is_linear = scopes, scopes[0].graph, is_linear
        self.buffers: dict[Buffer, Forms] = {
            buffer: frozenset() for each in scopes for buffer in each.buffers
        }
        self._dependents = {node for each in scopes for node in each.dependents}
        slices = self.graph.slices
        # Every term writes the target, which few models read.
        writers = {node for each in self.buffers if each in slices.users for node in slices.writers[each]}
        nodes = self.graph.in_order(writers | {each for each in self._dependents if isinstance(each, Value)})
        self.buffers |= {each.variable.buffer: frozenset({IDENTITY}) for each in scopes}
        self._values: dict[Value, Forms] = {}
        before = None
        while before != self.buffers:
            before = dict(self.buffers)
            for node in nodes:
                if isinstance(node, Value):
                    self._values[node] = self._value(node)
                else:
                    self._write(node)

    def depends(self, node: Argument) -> bool:
        if isinstance(node, Value):
            return node in self._dependents
        return node.buffer in self.buffers or any(
            map(self.depends, (node.offset, *node.shape, *node.strides))
        )

    def of(self, node: Argument) -> Forms:
        """Of a value, or of the elements of an array."""
        if isinstance(node, Value):
            return self._values[node] if node in self._values else self._constant(node)
        if any(map(self.depends, (node.offset, *node.shape, *node.strides))):
            return frozenset({OTHER})
        return self.buffers.get(node.buffer, frozenset({CONSTANT}))

    def _constant(self, node: Value) -> Forms:
        if node.op == "const" and node.data in (0, 1):
            return frozenset({UNITY if node.data else NOUGHT})
        source = node.data if node.op == "load" else node
        is_binary = node.type == BOOL or source in self.graph.binary
        if node.op in ("convert", "mul", "select"):
            is_binary |= all(self._constant(each) <= _BINARY for each in node.args)
        elif node.op == "sub" and self._constant(node.args[0]) == {UNITY}:
            is_binary = self._constant(node.args[1]) <= _BINARY
        return _BINARY if is_binary else frozenset({CONSTANT})

    def _value(self, node: Value) -> Forms:
        if node.type != REAL:
            return frozenset({OTHER})
        forms = [self.of(each) for each in node.args]
        match node.op:
            case "partials":
                return forms[0]
            case "load" if not self.depends(node.args[0]):
                return self.buffers[node.data]
            case "select" if not self.depends(node.args[0]):
                return forms[1] | forms[2]
            case "neg":
                return frozenset(map(_loosened, forms[0]))
            case "add" | "sub":
                return _combined(_sum if node.op == "add" else _difference, *forms)
            case "mul":
                return _combined(self._times, *forms)
            case "div":
                return _combined(self._times, forms[0], self._power(forms[1], -1))
            case "sqrt":
                return self._power(forms[0], 0.5)
            case "pow" if node.args[1].op == "const":
                return self._power(forms[0], node.args[1].data)
        return frozenset({OTHER})

    def _times(self, a: Form, b: Form) -> Form:
        return OTHER if self.is_linear and CONSTANTS.isdisjoint((a, b)) else _product(a, b)

    def _power(self, forms: Forms, exponent: float) -> Forms:
        return frozenset(
            OTHER if self.is_linear and each not in CONSTANTS else _raised(each, exponent) for each in forms
        )

    def _write(self, node: Statement) -> None:
        for buffer in filter(self.buffers.__contains__, node.writes):
            found: Set[Form] = {OTHER}
            if not self._dependents.isdisjoint(self.graph.between(buffer, node)):
                pass
            elif isinstance(node, Store) and not self.depends(node.index):
                found = self.of(node.value)
                found = _combined(_sum, self.buffers[buffer], found) if node.adds else found
            elif isinstance(node, Alloc) and not self.depends(node.size):
                found = set()
            elif isinstance(node, Call):
                found = self._result(node)
            self.buffers[buffer] |= found

    def _result(self, call: Call) -> Set[Form]:
        if not any(self.depends(each) for each in call.arguments):
            return {CONSTANT}
        if not (self.is_linear and getattr(call.callee, "name", None) in LINEAR_ROUTINES):
            return {OTHER}
        left, right = call.arguments[:2]
        is_affine = fits(self.of(left) | self.of(right), [AFFINE])
        return {AFFINE} if is_affine and self.depends(left) != self.depends(right) else {OTHER}


def _combined(operation: Callable[[Form, Form], Form], left: Set[Form], right: Set[Form]) -> Forms:
    return frozenset(operation(a, b) for a, b in product(left, right))
