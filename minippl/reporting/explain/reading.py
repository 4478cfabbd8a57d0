"""The model's statements as factors, each with its loops and conditions, and what its variables stand for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from minippl.frontend import tree
from minippl.library.types import INT, MATRIX
from minippl.lowering.densities import is_density
from minippl.lowering.origins import assigned_names, is_pure, names_read
from minippl.reporting.explain.formulas import (
    ABSENT,
    ONE,
    ZERO,
    Formula,
    Variable,
    call,
    compare,
    holds,
    index,
    lengths,
    number,
)

LONGEST = 300  # nodes in a formula that is still worth showing
_PLAIN = ("int", "real", "vector", "row_vector", "matrix", "tuple")


class Factor(NamedTuple):
    body: Formula
    loops: tuple[Formula, ...] = ()
    guards: tuple[Formula, ...] = ()
    distribution: Any = None  # of the library
    ends: tuple[Formula, Formula] = (ABSENT, ABSENT)  # of its truncation

    @property
    def parts(self) -> tuple[Formula, ...]:
        return (self.body, *self.loops, *self.guards, *self.ends)

    @property
    def variables(self) -> set[Variable]:
        return {variable for each in self.parts for variable in each.variables}

    def map(self, change: Any) -> Factor:
        loops, guards, ends = (tuple(map(change, each)) for each in (self.loops, self.guards, self.ends))
        return Factor(change(self.body), loops, guards, self.distribution, ends)  # type: ignore[arg-type]

    def substitute(self, changes: dict[Formula, Formula]) -> Factor:
        return self.map(lambda each: each.substitute(changes))


def loop(counter: Formula, first: Formula, last: Formula) -> Formula:
    return Formula("for", (counter, first, last))


class Reading:
    """`limits` are the declared constraints, each with the variable that it is declared on."""

    def __init__(self, program: tree.Program, missing: Collection[str]) -> None:
        self.scope: dict[str, Variable] = {}
        self.factors: list[Factor] = []
        self.limits: list[tuple[Variable, Formula]] = []
        self.bounds: dict[Variable, tuple[Formula, Formula]] = {}
        self.counters: dict[Formula, str] = {}  # the name that the model uses to count up to a size
        self.names: set[str] = set()
        self._missing, self._around = missing, Factor(ONE)
        self._homes: dict[Variable, Factor] = {}
        self._writes: Counter[Variable] = Counter()  # assignments that have not been passed, loops and all
        self._assigned_once: set[Variable] = set()
        self.ancestors = cache(self._ancestors)
        for block in tree.BLOCKS[:3]:
            for each in program.declarations(block):
                self._limit(self._declare(each), each, is_checked=block == "parameters")
        self.given = dict(self.scope)
        self.sizes = {
            variable for each in self.given.values() for size in each.sizes for variable in size.variables
        }
        self._block(program.blocks["transformed parameters"], is_top=True)
        for each in program.declarations("transformed parameters"):
            self._limit(self.scope[each.name], each, is_checked=True)
        self._block(program.blocks["model"], is_top=True)

    def _ancestors(self, variable: Variable) -> set[Variable]:
        found, pending = {variable}, [variable]
        while pending:
            new = pending.pop().sources - found
            found |= new
            pending += new
        return found

    def reach(self, variables: Iterable[Variable]) -> set[Variable]:
        """These variables, and all that they are computed from."""
        return {each for variable in variables for each in self.ancestors(variable)}

    def _declare(self, node: tree.Declaration) -> Variable:
        declared = node.declared
        sizes = [self.formula(each) for each in (*declared.dims, *declared.sizes)]
        sizes += sizes[-1:] * (declared.type.rank - len(sizes))  # a square matrix gives one size
        variable = self.scope[node.name] = Variable(node.name, declared.type, tuple(sizes), node.span.line)
        self.names.add(node.name)
        for each in (size.data for size in sizes if size.op == "name" and not size.data.is_computed):
            each.least = max(each.least or ZERO.data, ZERO.data)
        return variable

    def _limit(self, variable: Variable, node: tree.Declaration, is_checked: bool) -> None:
        lower, upper = self.bounds[variable] = self._ends(node.declared)
        is_int = variable.type.base == "int" and variable.name not in self._missing
        variable.is_binary = is_int and (lower, upper) == (ZERO, ONE)
        variable.least = lower.data if is_int and lower.op == "number" else None
        if is_checked:
            ends = [(">=", lower), ("<=", upper)]
            self.limits += [
                (variable, compare(variable.formula, op, end)) for op, end in ends if end != ABSENT
            ]
            if node.declared.kind not in _PLAIN and variable.is_computed:
                self.limits.append((variable, Formula("is", (variable.formula,), INT, node.declared.kind)))

    def _ends(self, node: tree.SizedType | tree.Tilde | tree.Range) -> tuple[Formula, Formula]:
        lower, upper = (self.formula(each) if each else ABSENT for each in (node.lower, node.upper))
        return lower, upper

    def _block(self, statements: Sequence[tree.Statement], is_top: bool = False) -> None:
        writes = [
            [
                name
                for each in top.walk()
                if isinstance(each, tree.Assignment)
                for name in assigned_names(each)
            ]
            for top in statements
        ]
        ahead, own = Counter(name for each in writes for name in each), {}
        for statement, written in zip(statements, writes, strict=True):
            if isinstance(statement, tree.Declaration):
                variable = own[statement.name] = self._declare(statement)
                variable.is_computed, variable.is_nameable = True, is_top
                variable.sources |= {each for size in variable.sizes for each in size.variables}
                self._homes[variable], self._writes[variable] = self._around, ahead[statement.name]
                if ahead[statement.name] + (statement.value is not None) == 1:
                    self._assigned_once.add(variable)
            self._statement(statement)
            ahead.subtract(written)
            self._writes.subtract(own[name] for name in written if name in own)
        if not is_top:
            for name in own:
                del self.scope[name]

    def _statement(self, node: tree.Statement) -> None:
        if _is_tangled(node):
            return self._whole(node)
        if isinstance(node, tree.Declaration | tree.Assignment) and _may_reject(node, set()):
            for name in [node.name] if isinstance(node, tree.Declaration) else assigned_names(node):
                self.limits.append(
                    (self.scope[name], Formula("is", (self.scope[name].formula,), INT, "a valid"))
                )
        match node:
            case tree.Declaration(value=tree.Expression() as value):
                self._assign(self.scope[node.name], (), self.formula(value))
            case tree.Assignment(target=tree.Name() as base):
                self._assign(self.scope[base.name], (), self.formula(node.value))
            case tree.Assignment(target=tree.Index(base=tree.Name() as base) as target):
                self._assign(
                    self.scope[base.name], tuple(map(self.formula, target.indices)), self.formula(node.value)
                )
            case tree.Tilde():
                self._density(node.density, self._ends(node))
            case tree.Increment():
                self._increment(node.value)
            case tree.Message(kind="reject" | "fatal_error"):
                self.factors.append(self._around._replace(body=ZERO))
            case tree.Block():
                self._block(node.body)
            case tree.If():
                condition = self.formula(node.condition)
                self._within(node.then, guard=holds(condition))
                if node.otherwise:
                    self._within(node.otherwise, guard=holds(condition, False))
            case tree.For():
                self._loop(node, node.variable, self.formula(node.lower), self.formula(node.upper))
            case tree.ForEach():
                self._loop(node, "i", ONE, lengths(self.formula(node.container))[0])
            case tree.Assignment() | tree.CallStatement():
                self._whole(node)

    def _loop(self, node: tree.For | tree.ForEach, name: str, first: Formula, last: Formula) -> None:
        counter = self.scope[node.variable] = Variable(name, sources=first.variables | last.variables)
        if first == ONE and isinstance(node, tree.For):
            self.counters.setdefault(last, name)
        if isinstance(node, tree.ForEach):
            item = index(self.formula(node.container), counter.formula)
            self.scope[node.variable] = Variable(
                node.variable,
                item.type,
                line=node.span.line,
                is_computed=True,
                is_nameable=False,
                sources=item.variables,
                definition=((), item),
            )
        self._within(node.body, inside=loop(counter.formula, first, last))
        del self.scope[node.variable]

    def _within(
        self, node: tree.Statement, guard: Formula | None = None, inside: Formula | None = None
    ) -> None:
        outer = self._around
        self._around = Factor(
            ONE, outer.loops + ((inside,) if inside else ()), outer.guards + ((guard,) if guard else ())
        )
        self._block([node])
        self._around = outer

    def _assign(self, variable: Variable, positions: tuple[Formula, ...], value: Formula) -> None:
        """An assignment defines a variable if it is the only one, and reaches each element once."""
        variable.sources |= self._around.variables | Formula("list", (value, *positions)).variables
        home = self._homes[variable]
        counters = Counter(each.args[0] for each in self._around.loops[len(home.loops) :])
        if (
            variable in self._assigned_once
            and self._around.guards == home.guards
            and counters == Counter(positions)
        ):
            variable.definition = None if variable in value.variables else (positions, value)

    def _whole(self, node: tree.Statement) -> None:
        """Whatever this statement assigns or adds to the target may depend on all that it reads."""
        names = names_read([node])
        read = [each for name, each in self.scope.items() if name in names or "target" in names]
        for name in [node.name] if isinstance(node, tree.Declaration) else assigned_names(node):
            if name in self.scope:
                self.scope[name].sources |= self._around.variables | set(read)
        if any(map(_has_effect, node.walk())):
            lines = [each.span.line for each in node.walk()]
            names_ = tuple(Formula("stale", (), each.type, each) for each in read)
            self.factors.append(
                self._around._replace(body=Formula("lines", names_, data=(min(lines), max(lines))))
            )

    def _increment(self, node: tree.Expression) -> None:
        if isinstance(node, tree.Call) and is_density(node):
            self._density(node, (ABSENT, ABSENT))
        elif (
            isinstance(node, tree.Call)
            and node.operator == "+"
            and node.type.is_scalar
            and any(map(is_density, node.walk()))
        ):
            for each in node.arguments:
                self._increment(each)
        else:
            value = self.formula(node)
            value = value if node.type.is_scalar else call("sum", value)
            is_log = value.op == "call" and value.data == "log"
            self.factors.append(self._around._replace(body=value.args[0] if is_log else call("exp", value)))

    def _density(self, node: tree.Call, ends: tuple[Formula, Formula]) -> None:
        body = Formula("density", tuple(map(self.formula, node.arguments)), data=node.name.rpartition("_")[0])
        distribution = getattr(node.overload.callee, "distribution", None)
        self.factors.append(self._around._replace(body=body, distribution=distribution, ends=ends))

    def formula(self, node: tree.Node) -> Formula:
        if isinstance(node, tree.Range):
            return Formula("range", self._ends(node))
        assert isinstance(node, tree.Expression)
        args = tuple(map(self.formula, node.children()))
        match node:
            case tree.Literal():
                return number(node.value) if math.isfinite(node.value) else call("positive_infinity")
            case tree.Name() if node.function:
                return Variable(node.name, node.type).formula
            case tree.Name():
                variable = self.scope[node.name]
                is_stale = self._writes[variable] > 0 and not variable.definition
                return Formula("stale" if is_stale else "name", (), node.type, variable)
            case tree.Call():
                return _call(node, args)
            case tree.Logical():
                return Formula(node.operator, args, INT)
            case tree.Conditional():
                return Formula("?:", args, node.type)
            case tree.Index():
                return index(*args)
            case tree.Projection():
                return Formula("member", args, node.type, node.position)
            case tree.Container():
                return Formula("list", args, node.type, node.bracket)
        return call("target")


class Own(str):
    """The name of a user's function, which is never taken for the built-in function of that name."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Own) and str.__eq__(self, other)


def _call(node: tree.Call, args: tuple[Formula, ...]) -> Formula:
    if isinstance(node.overload.callee, tree.FunctionDefinition):
        return call(Own(node.name), *args, type=node.type)
    if node.operator in ("/", "./") and node.type.base == "int":
        return Formula("%/%", args, node.type)
    if node.operator in ("+", "-") and len(args) == 1:
        if node.operator == "+":
            return args[0]
        return number(-args[0].data) if args[0].op == "number" else Formula("neg", args, node.type)
    if node.operator:
        return Formula(node.operator, args, node.type)
    if node.name in ("size", "num_elements", "rows") and args[0].op == "name":
        kind = args[0].type
        is_first_axis = {
            "size": kind.dims > 0 or kind.rank == 1,
            "num_elements": kind.rank == 1 and not kind.items,
        }
        if is_first_axis.get(node.name, kind.base != "row_vector"):
            return lengths(args[0])[0]
    return call(node.name, *args, type=node.type)


def _is_tangled(node: tree.Statement) -> bool:
    """Whether a statement's own loop or expressions are beyond what factors can say."""
    if isinstance(node, tree.While) or (isinstance(node, tree.ForEach) and node.container.type == MATRIX):
        return True
    if isinstance(node, tree.For | tree.ForEach) and any(isinstance(each, tree.Jump) for each in node.walk()):
        return True
    own = [each for each in node.children() if isinstance(each, tree.Expression)]
    return not all(map(is_pure, own)) or sum(1 for each in own for _ in each.walk()) > LONGEST


def _has_effect(node: tree.Node) -> bool:
    if isinstance(node, tree.Call):
        return node.name.endswith(("_lp", "_jacobian"))
    if isinstance(node, tree.Message):
        return node.kind != "print"
    return isinstance(node, tree.Tilde | tree.Increment | tree.CallStatement)


def _may_reject(node: tree.Node, seen: set[tree.Node]) -> bool:
    """Whether it calls a function of the user's that can reject."""
    for each in node.walk():
        if isinstance(each, tree.Message) and each.kind != "print":
            return True
        callee = each.overload.callee if isinstance(each, tree.Call) else None
        if isinstance(callee, tree.FunctionDefinition) and callee not in seen:
            seen.add(callee)
            if _may_reject(callee, seen):
                return True
    return False
