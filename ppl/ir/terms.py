"""Scalar terms: the one form in which densities are evaluated, analysed and compiled.

Equal terms are one object, so `is` compares them and a shared subterm is worked out once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce as fold
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakValueDictionary

import numpy as np

from ppl.ir.operations import LARGEST_INTEGER, OPERATIONS, REDUCTIONS

if TYPE_CHECKING:
    from ppl.ir.arrays import Array

Kind = Literal["bool", "int", "real"]
KINDS: tuple[Kind, ...] = ("bool", "int", "real")
_interned: WeakValueDictionary[tuple[Any, ...], Term] = WeakValueDictionary()


class Term:
    """`op` applied to `args`. Besides the operations and reductions, `op` may be:

    - "const": `value` is the number.
    - "index": a loop's counter, from 0.
    - "load": element `args[0]` of the array in `value`.
    - "if": only the branch that `args[0]` picks is evaluated.

    A reduction's `args` are its size and its body, and `value` is the index that it binds.
    """

    __slots__ = ("__weakref__", "args", "arrays", "indices", "is_random", "kind", "may_stray", "op", "value")

    def __init__(self, op: str, args: tuple[Term, ...], kind: Kind, value: Any) -> None:
        self.op, self.args, self.kind, self.value = op, args, kind, value
        self.indices: frozenset[Term] = frozenset([self] if op == "index" else ())
        self.arrays: frozenset[Array] = frozenset([value] if op == "load" else ())
        self.is_random: bool = op == "load" and value.is_random
        # Whether it is only safe to evaluate under the conditions that guard it.
        self.may_stray: bool = op == "within"
        for arg in args:
            self.indices = _union(self.indices, arg.indices)
            self.arrays = _union(self.arrays, arg.arrays)
            self.is_random |= arg.is_random
            self.may_stray |= arg.may_stray
        if op in REDUCTIONS:
            self.indices = args[0].indices | (args[1].indices - {value})

    def __repr__(self) -> str:
        if self.op in ("const", "index"):
            return str(self.value)
        name = self.value.name if self.op == "load" else self.op
        return f"{name}({', '.join(map(repr, self.args))})"

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth value until it is evaluated")

    def __add__(self, other: Operand) -> Term:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Term:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Term:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Term:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Term:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Term:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Term:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Term:
        return apply("div", other, self)

    def __pow__(self, other: Operand) -> Term:
        return apply("pow", self, other)

    def __neg__(self) -> Term:
        return apply("neg", self)

    def __lt__(self, other: Operand) -> Term:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Term:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Term:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Term:
        return apply("le", other, self)

    def __and__(self, other: Term) -> Term:
        return choose(self, other, FALSE)

    def __or__(self, other: Term) -> Term:
        return choose(self, TRUE, other)

    def __invert__(self) -> Term:
        return apply("not", self)

    def equals(self, other: Operand) -> Term:
        return apply("eq", self, other)


Operand = Term | float


def _union(first: frozenset[Any], second: frozenset[Any]) -> frozenset[Any]:
    return first if second <= first else second if not first else first | second


def _make(op: str, args: tuple[Term, ...], kind: Kind, value: Any = None) -> Term:
    key = (op, args, kind, value)
    found = _interned.get(key)
    return found if found is not None else _interned.setdefault(key, Term(op, args, kind, value))


def const(value: Operand) -> Term:
    if isinstance(value, Term):
        return value
    if isinstance(value, bool | np.bool_):
        return _make("const", (), "bool", bool(value))
    if isinstance(value, int | np.integer) and abs(value) <= LARGEST_INTEGER:
        return _make("const", (), "int", int(value))
    # The two zeros are equal as keys, so only the positive one is ever kept.
    return _make("const", (), "real", math.nan if math.isnan(value) else float(value) + 0.0)


TRUE, FALSE, ZERO, ONE = const(True), const(False), const(0), const(1)
IMPOSSIBLE = const(-math.inf)


def index(name: str) -> Term:
    """A new index, distinct from all others."""
    return Term("index", (), "int", name)


def load(array: Array, address: Operand = 0) -> Term:
    address = const(address)
    if array.constant is not None and address.op == "const" and 0 <= address.value < array.constant.size:
        return cast(const(array.constant[address.value].item()), array.kind)
    return _make("load", (address,), array.kind, array)


def cast(term: Term, kind: Kind) -> Term:
    if term.kind == kind:
        return term
    if kind == "bool":
        return const(term.value != 0) if term.op == "const" else ~term.equals(0)
    if term.op in ("int", "real") and term.args[0].kind != "real":
        return cast(term.args[0], kind)
    if term.op == "const":
        return const(OPERATIONS[kind](np.float64(term.value)).item())
    return _make(kind, (term,), kind)


def widest(terms: Iterable[Term], least: Kind = "bool") -> Kind:
    return KINDS[max(KINDS.index(kind) for kind in [least, *(term.kind for term in terms)])]


def is_const(term: Term, value: float) -> bool:
    return term.op == "const" and term.value == value


def choose(condition: Term, then: Operand, otherwise: Operand) -> Term:
    branches = const(then), const(otherwise)
    kind = widest(branches)
    then, otherwise = (cast(branch, kind) for branch in branches)
    if condition.op == "const":
        return then if condition.value else otherwise
    if then is otherwise:
        return then
    if then is TRUE and otherwise is FALSE:
        return condition
    return _make("if", (condition, then, otherwise), kind)


_KEEP_INTEGERS = frozenset({"add", "sub", "mul", "mod", "neg", "abs", "min", "max", "within"})
_COMPARISONS = frozenset({"lt", "le", "eq"})


def apply(op: str, *operands: Operand) -> Term:
    """An operation of `OPERATIONS`, simplified."""
    args = tuple(map(const, operands))
    kind: Kind
    if op == "int" or op == "real":
        return cast(args[0], "int" if op == "int" else "real")
    if op in ("not", "require"):
        kind = "bool" if op == "not" else "real"
    else:
        common = widest(args, "int") if op in _KEEP_INTEGERS or op in _COMPARISONS else "real"
        args = tuple(cast(arg, common) for arg in args)
        kind = "bool" if op in _COMPARISONS else common
    if all(arg.op == "const" for arg in args):
        with np.errstate(all="ignore"):
            result = float(OPERATIONS[op](*(np.float64(arg.value) for arg in args)))
        return cast(const(result), kind) if abs(result) <= LARGEST_INTEGER else const(result)
    simpler = _simplify(op, *args)
    return _make(op, args, kind) if simpler is None else simpler


def unfolded(op: str, x: Term) -> Term:
    """A real function of `x`, kept as such even for a constant, so that a logarithm can still undo it."""
    return as_written(op, x) if x.op == "const" else apply(op, x)


def as_written(op: str, *args: Term) -> Term:
    """A real operation that is not simplified, for code that spells a function out on purpose."""
    return _make(op, tuple(cast(arg, "real") for arg in args), "real")


def _simplify(op: str, x: Term, y: Term = FALSE, *_: Term) -> Term | None:
    match op:
        case "add" if is_const(x, 0):
            return y
        case "add" | "sub" if is_const(y, 0):
            return x
        case "sub" if is_const(x, 0):
            return -y
        case "sub" if is_const(x, 1) and y.op == "sigmoid":
            return unfolded("sigmoid", -y.args[0])
        case "mul" | "weigh" if is_const(x, 1):
            return y
        case "mul" | "div" | "pow" | "weigh" if is_const(y, 1):
            return x
        case "mul" | "weigh" if is_const(x, 0):
            return x
        case "mul" | "weigh" if is_const(y, 0):
            return y
        case "weigh" if x.op == "const":
            return x * y
        case "neg" | "not" if x.op == op:
            return x.args[0]
        case "eq" | "le" if x is y and x.kind == "int":
            return TRUE
        case "eq" if x.op == "const":
            return y.equals(x)
        case "eq" if x.op == "int" and x.args[0].kind == "bool" and (y is ONE or y is ZERO):
            return x.args[0] if y is ONE else ~x.args[0]
        case "abs" if is_nonnegative(x):
            return x
        case "pow" if x.op == "pow" and y.op == x.args[1].op == "const" and is_nonnegative(x.args[0]):
            return x.args[0] ** (x.args[1] * y)
        case "exp" if x.op == "log" and is_nonnegative(x.args[0]):
            return x.args[0]
        case "div" if (power := _exponent_beside_one(y)) is not None:
            return apply("sigmoid", power) if x.op == "exp" and x.args[0] is power else x * apply("sigmoid", -power)
        case "pow" if is_const(y, -1) and _exponent_beside_one(x) is not None:
            return 1 / x
        case "log" if (power := _exponent_beside_one(x)) is not None:
            return apply("softplus", power)
        case "log1p" if x.op == "exp":
            return apply("softplus", x.args[0])
        case "log" | "log1m":
            return _simplify_log(op, x)
    return None


def _exponent_beside_one(term: Term) -> Term | None:
    """The `x` of `1 + exp(x)`, from which people spell out `sigmoid` and `softplus`."""
    for one, other in (term.args, term.args[::-1]) if term.op == "add" else ():
        if other.op == "exp" and is_const(one, 1):
            return other.args[0]
    return None


def _simplify_log(op: str, x: Term) -> Term | None:
    """Logarithms meet what they undo, so that a probability is never formed only to underflow."""
    if x.op == "if" and any(branch.op != "if" for branch in x.args[1:]):
        return choose(x.args[0], apply(op, x.args[1]), apply(op, x.args[2]))
    if x.op == "sigmoid":
        return -apply("softplus", -x.args[0] if op == "log" else x.args[0])
    if x.op == "sub" and is_const(x.args[0], 1):
        return apply("log1m" if op == "log" else "log", x.args[1])
    if op == "log" and x.op == "exp":
        return x.args[0]
    if op == "log" and x.op == "pow" and x.args[1].op == "const":
        base, power = x.args
        return power * apply("log", base if power.value % 2 else apply("abs", base))
    return None


def is_nonnegative(term: Term) -> bool:
    """Whether its form alone shows that `term` is never negative."""
    match term.op:
        case "const":
            return bool(term.value >= 0)
        case "load":
            return bool(term.value.bounds[0] >= 0)
        case "index":
            return term.kind == "int"
        case "add" | "mul" | "div" | "real":
            return all(map(is_nonnegative, term.args))
        case "pow":
            return is_nonnegative(term.args[0]) or (term.args[1].op == "const" and term.args[1].value % 2 != 1)
    return term.kind == "bool" or term.op in ("exp", "abs", "sigmoid", "softplus")


def reduce(op: str, over: Term, size: Term, body: Term) -> Term:
    body = cast(body, widest([body], "int"))
    if size is ONE:
        return substitute(body, {over: ZERO})
    if op == "sum" and is_const(body, 0):
        return body
    if op == "sum" and over not in body.indices:
        return size * body if body.kind == "int" else apply("weigh", size, body)
    return _make(op, (size, body), body.kind, over)


def total(terms: Iterable[Term]) -> Term:
    return fold(Term.__add__, terms, ZERO)


def every(conditions: Iterable[Term]) -> Term:
    return fold(Term.__and__, conditions, TRUE)


def rebuild(term: Term, args: list[Term]) -> Term:
    if term.op == "load":
        return load(term.value, args[0])
    if term.op == "if":
        return choose(*args)
    if term.op in REDUCTIONS:
        return reduce(term.op, term.value, *args)
    return apply(term.op, *args)


def rewrite(term: Term, rule: Callable[[Term], Term | None]) -> Term:
    """`term` with subterms replaced, outermost first. `rule` returns None to look inside one."""
    done: dict[Term, Term] = {}

    def visit(current: Term) -> Term:
        if current not in done:
            result = rule(current)
            if result is None:
                args = [visit(arg) for arg in current.args]
                result = current if all(new is old for new, old in zip(args, current.args)) else rebuild(current, args)
            done[current] = result
        return done[current]

    return visit(term)


def substitute(term: Term, values: Mapping[Term, Term]) -> Term:
    """`term` with free indices replaced."""
    values = {old: new for old, new in values.items() if old is not new and old in term.indices}

    def rule(current: Term) -> Term | None:
        if current.indices.isdisjoint(values):
            return current
        if current.op in REDUCTIONS:
            bound, (size, body) = current.value, current.args
            if bound in values or any(bound in new.indices for new in values.values()):
                fresh = index(bound.value)
                return reduce(current.op, fresh, substitute(size, values), substitute(body, {**values, bound: fresh}))
        return values.get(current)

    return rewrite(term, rule) if values else term


def subterms(term: Term, enter: Callable[[Term], bool] = lambda _: True) -> Iterator[Term]:
    """Each distinct subterm, outermost first, looking only inside those that `enter` accepts."""
    seen, pending = set(), [term]
    while pending:
        current = pending.pop()
        if current not in seen:
            seen.add(current)
            yield current
            if enter(current):
                pending.extend(reversed(current.args))


def arrays_in(term: Term) -> list[Array]:
    """The random arrays that `term` reads, in a repeatable order."""
    return sorted((array for array in term.arrays if array.is_random), key=lambda array: array.serial)
