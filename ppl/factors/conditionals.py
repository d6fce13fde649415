"""How the log joint depends on one element of a node.

A factor is split into a sum of coefficients, which do not depend on the element, times statistics of it. The
statistics that occur say whether the conditional is a known family, however the model was spelt; and the
coefficients are summed over a plate once, however many values a sampler then tries.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ppl.ir.arrays import Array, Loop
from ppl.ir.formulas import absolute, log, require, weigh
from ppl.ir.intervals import typed_bounds
from ppl.ir.operations import REDUCTIONS
from ppl.ir.terms import FALSE, ONE, TRUE, ZERO, Term, choose, const, load, reduce, rewrite, subterms

_MOST_SPLITS = 4
_MOST_STATISTICS = 12


class Statistic(NamedTuple):
    """`x ** power * rest`, where `rest` is a function of the element `x` that no plate index enters."""

    power: float
    rest: Term = ONE


CONSTANT = Statistic(0)
Expansion = dict[Statistic, Term]


def summands(term: Term, array: Array) -> Iterator[Term]:
    """Terms that depend on `array`, and whose sum differs from `term` by something that does not."""
    if array not in term.arrays:
        return
    first, second = (*term.args, ZERO, ZERO)[:2]
    if term.op in ("add", "sub", "neg"):
        yield from summands(first, array) if term.op != "neg" else ()
        later = summands(first if term.op == "neg" else second, array)
        yield from later if term.op == "add" else (-part for part in later)
    elif term.op == "require" and first.op == "if" and first.args[2] is FALSE:
        yield from summands(require(first.args[0]) + require(first.args[1]), array)
    elif term.op == "if" and array not in first.arrays:
        yield from (choose(first, part, 0) for part in summands(second, array))
        yield from (choose(first, 0, part) for part in summands(term.args[2], array))
    elif term.op == "sum" and array not in first.arrays:
        yield from (reduce("sum", term.value, first, part) for part in summands(second, array))
    else:
        yield term


class Focus:
    """One element of `array`, at `address`. Its value is the term `x`."""

    def __init__(self, array: Array, address: Term, value: Term | None = None) -> None:
        self.array, self.address = array, address
        # An array of its own stands for the element, so that a term's `arrays` tell whether it depends on it.
        self.symbol = Array("x", array.kind, bounds=array.bounds, is_random=True)
        self.x = load(self.symbol) if value is None else value
        self.is_positive = array.kind == "real" and array.bounds[0] >= 0
        self.expand = cache(self._expand)

    def on(self, term: Term, only: Term | None) -> Term:
        """`term` with the element as `x`. `only` is a load that is known to read it, and the only one of its array."""

        def rule(part: Term) -> Term | None:
            if self.array not in part.arrays:
                return part
            if part.op != "load" or part.value is not self.array:
                return None
            address = rewrite(part.args[0], rule)
            return self.x if part is only else choose(address.equals(self.address), self.x, load(self.array, address))

        return rewrite(term, rule)

    def at(self, term: Term, value: Term) -> Term:
        return rewrite(term, lambda part: value if part is self.x else None if self.symbol in part.arrays else part)

    def statistic(self, statistic: Statistic) -> Term:
        return self.x**statistic.power * statistic.rest if statistic.power else statistic.rest

    def _expand(self, term: Term, splits: int = _MOST_SPLITS) -> Expansion | None:
        if self.symbol not in term.arrays:
            return {CONSTANT: term}
        found = self._by_algebra(term, splits)
        if found is None and splits and (condition := self._condition_in(term)) is not None:
            found = _chosen(condition, *(self.expand(case, splits - 1) for case in _cases(term, condition)))
        if found is None and not term.indices and _is_safe_anywhere(term) and self.array not in term.arrays:
            found = {Statistic(0, term): ONE}
        return found if found is None or len(found) <= _MOST_STATISTICS else None

    def _condition_in(self, term: Term) -> Term | None:
        """A condition that decides whether `x` is used and does not itself depend on it."""
        inside = subterms(term, lambda part: self.symbol in part.arrays and part.op not in REDUCTIONS)
        tests = (part.args[0] for part in inside if part.op == "if" and self.symbol in part.arrays)
        return next((test for test in tests if self.symbol not in test.arrays), None)

    def _by_algebra(self, term: Term, splits: int) -> Expansion | None:
        op, args = term.op, term.args
        if term is self.x:
            return {Statistic(1): ONE}
        if op == "require":
            return {} if self._always_holds(args[0]) else None
        if op in ("if", "sum") and self.symbol not in args[0].arrays:
            parts = [self.expand(arg, splits) for arg in args[1:]]
            if op == "if":
                return _chosen(args[0], *parts)
            return parts[0] and {key: reduce("sum", term.value, args[0], value) for key, value in parts[0].items()}
        if op not in ("add", "sub", "neg", "mul", "weigh", "div", "pow", "log", "abs", "real"):
            return None
        a, b = self.expand(args[0], splits), self.expand(args[-1], splits)
        if a is None or b is None:
            return None
        match op:
            case "real":
                return a
            case "neg" | "add" | "sub":
                signed = b if op == "add" else {key: -value for key, value in b.items()}
                return signed if op == "neg" else {key: a.get(key, ZERO) + signed.get(key, ZERO) for key in a | signed}
            case "mul" | "weigh":
                return _product(a, b, op)
            case "div":
                inverse = self._power(b, -1)
                return inverse and _product(a, inverse, "mul")
            case "pow":
                return self._power(a, args[1].value) if args[1].op == "const" else None
        monomial = self._monomial(a) if self.is_positive else None
        if monomial is None:
            return None
        power, scale = monomial
        if op == "abs":
            return {Statistic(power): absolute(scale)}
        return {CONSTANT: log(scale), Statistic(0, log(self.x)): const(power)}

    def _monomial(self, expansion: Expansion | None) -> tuple[float, Term] | None:
        if expansion is None or len(expansion) != 1:
            return None
        ((key, scale),) = expansion.items()
        return (key.power, scale) if key.rest is ONE else None

    def _power(self, base: Expansion, exponent: float) -> Expansion | None:
        monomial = self._monomial(base)
        if monomial and (self.is_positive or monomial[0] == 0 or float(exponent).is_integer()):
            return {Statistic(monomial[0] * exponent): monomial[1] ** exponent}
        return _product(base, base, "mul") if exponent == 2 else None

    def _always_holds(self, condition: Term) -> bool:
        """Whether a condition that holds now will hold for every `x`."""
        if self.symbol not in condition.arrays or typed_bounds(condition)[0] == 1:
            return True
        if condition.op == "if":
            test, then, otherwise = condition.args
            is_settled = self.symbol not in test.arrays or (otherwise is FALSE and self._always_holds(test))
            return is_settled and self._always_holds(then) and self._always_holds(otherwise)
        if condition.op not in ("lt", "le") or not self.is_positive:
            return False
        if (inner := self._condition_in(condition)) is not None:
            return all(map(self._always_holds, _cases(condition, inner)))
        # Scaling by a positive number keeps a sign.
        return self._monomial(self.expand(condition.args[1] - condition.args[0])) is not None


def _is_safe_anywhere(term: Term) -> bool:
    """Without its guards, since each subscript that may stray is clamped to an axis that is not ragged."""
    clamps = (part for part in subterms(term, lambda part: part.may_stray) if part.op == "within")
    return all(clamp.args[1].op in ("const", "load") and not clamp.args[1].is_random for clamp in clamps)


def _cases(term: Term, condition: Term) -> list[Term]:
    """`term` where `condition` holds, and where it does not."""
    return [rewrite(term, {condition: truth}.get) for truth in (TRUE, FALSE)]


def _chosen(condition: Term, then: Expansion | None, otherwise: Expansion | None) -> Expansion | None:
    if then is None or otherwise is None:
        return None
    return {key: choose(condition, then.get(key, ZERO), otherwise.get(key, ZERO)) for key in then | otherwise}


def _product(a: Expansion, b: Expansion, op: str) -> Expansion:
    result: Expansion = {}
    for key_a, value_a in a.items():
        for key_b, value_b in b.items():
            key = Statistic(key_a.power + key_b.power, key_a.rest * key_b.rest if key_a.rest is not ONE else key_b.rest)
            value = weigh(value_a, value_b) if op == "weigh" else value_a * value_b
            result[key] = result.get(key, ZERO) + value
    return result


class LogCount(NamedTuple):
    """`weight` times the log of the element at `address`, summed over `loops` where `guard` holds."""

    loops: tuple[Loop, ...]
    guard: Term
    address: Term
    weight: Term


def log_counts(term: Term, array: Array) -> list[LogCount] | None:
    """`term` as a weighted sum of the logs of `array`'s elements and something free of it; None if it is not one."""
    if array not in term.arrays:
        return []
    op, args = term.op, term.args
    if op == "log" and args[0].op == "load" and array not in args[0].args[0].arrays:
        return [LogCount((), TRUE, args[0].args[0], ONE)] if args[0].value is array else None
    if op == "log" and args[0].op == "if":
        return log_counts(choose(args[0].args[0], log(args[0].args[1]), log(args[0].args[2])), array)
    is_scaled = op in ("mul", "weigh") and not all(array in arg.arrays for arg in args)
    if not (op in ("add", "sub", "neg") or is_scaled or (op in ("if", "sum") and array not in args[0].arrays)):
        return None
    counts = []
    for at, arg in enumerate(args):
        found = log_counts(arg, array)
        if found is None:
            return None
        for count in found:
            if op == "if":
                count = count._replace(guard=(args[0] if at == 1 else ~args[0]) & count.guard)
            elif op == "sum":
                count = count._replace(loops=(Loop(term.value, args[0]), *count.loops))
            elif is_scaled or op == "neg" or (op == "sub" and at):
                count = count._replace(weight=count.weight * (args[1 - at] if is_scaled else -1))
            counts.append(count)
    return counts
