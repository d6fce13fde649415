"""A factor's expression in log space, so that no product or exponential in it can overflow or underflow."""

from functools import cache
from typing import NamedTuple

from ppl.ir.arrays import Array, Defined
from ppl.ir.formulas import absolute, exp, finite_or_zero, log, require, weigh
from ppl.ir.intervals import typed_bounds
from ppl.ir.order import components
from ppl.ir.terms import ONE, Term, apply, cast, choose, const, load, reduce, subterms


class SignedLog(NamedTuple):
    """The number `sign * exp(size)`."""

    sign: Term
    size: Term


def log_potential(term: Term) -> SignedLog:
    @cache
    def split(term: Term) -> SignedLog:
        if term.op == "real" or term.kind == "bool":
            inner = term.args[0] if term.op == "real" else term
            if inner.kind == "bool":
                return SignedLog(ONE, require(inner))
        args = term.args
        match term.op:
            case "exp":
                return SignedLog(ONE, args[0])
            case "load" if _is_worth_opening(term.value) and split(term.value.source.term).sign is ONE:
                logs = Array(term.value.name, "real", term.value.axes, Defined(split(term.value.source.term).size))
                return SignedLog(ONE, load(logs, args[0]))
            case "neg":
                return SignedLog(-split(args[0]).sign, split(args[0]).size)
            case "mul" | "div" | "weigh":
                a, b = split(args[0]), split(args[1])
                return SignedLog(a.sign * b.sign, a.size - b.size if term.op == "div" else a.size + b.size)
            case "pow":
                base = split(args[0])
                return SignedLog(ONE if base.sign is ONE else base.sign ** args[1], weigh(args[1], base.size))
            case "if":
                return SignedLog(*(choose(args[0], *pair) for pair in zip(split(args[1]), split(args[2]))))
            case "prod":
                body = split(args[1])
                sign = ONE if body.sign is ONE else reduce("prod", term.value, args[0], body.sign)
                return SignedLog(sign, reduce("sum", term.value, args[0], body.size))
            case "add" | "sub" if _may_overflow(term):
                a, b = split(args[0]), split(args[1] if term.op == "add" else -args[1])
                shift = finite_or_zero(apply("max", a.size, b.size))
                return _plain(a.sign * exp(a.size - shift) + b.sign * exp(b.size - shift), shift)
            case "sum" if _may_overflow(term):
                body = split(args[1])
                shift = finite_or_zero(reduce("greatest", term.value, args[0], body.size))
                return _plain(reduce("sum", term.value, args[0], body.sign * exp(body.size - shift)), shift)
        return _plain(term, const(0.0))

    return split(term)


def _may_overflow(term: Term) -> bool:
    """Whether it takes an exponential, a product or a power, itself or in the arrays that it reads."""
    groups = components(term.arrays, _made_from)
    terms = [term, *(array.source.term for group in groups for array in group if isinstance(array.source, Defined))]
    return any(part.op in ("exp", "prod", "pow") for each in terms for part in subterms(each))


def _made_from(array: Array) -> frozenset[Array]:
    return array.source.term.arrays if isinstance(array.source, Defined) else frozenset()


def _is_worth_opening(array: Array) -> bool:
    """Whether it is worked out once from the data, by a formula that has a logarithm of its own."""
    if array.is_random or not isinstance(array.source, Defined) or array.kind != "real":
        return False
    is_recursive = array in _made_from(array) or len(components([array], _made_from)[-1]) > 1
    return not is_recursive and _may_overflow(array.source.term)


def _plain(term: Term, shift: Term) -> SignedLog:
    if typed_bounds(term)[0] >= 0:
        return SignedLog(ONE, log(term) + shift)
    return SignedLog(choose(term < 0, -1, cast(term > 0, "int")), log(absolute(term)) + shift)
