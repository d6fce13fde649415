"""Whole-number terms as sums of multiples, so that addresses can be compared however they were written."""

from __future__ import annotations

from ppl.ir.terms import ONE, ZERO, Term, const, rebuild, rewrite

# The multiple of each part. That of `ONE` is the constant.
Sum = dict[Term, int]


def as_sum(term: Term) -> Sum:
    op, args = term.op, term.args
    if op == "const":
        found = {ONE: int(term.value)}
    elif op in ("add", "sub") and term.kind == "int":
        found, sign = as_sum(args[0]), 1 if op == "add" else -1
        for part, multiple in as_sum(args[1]).items():
            found[part] = found.get(part, 0) + sign * multiple
    elif op == "neg" and term.kind == "int":
        found = {part: -multiple for part, multiple in as_sum(args[0]).items()}
    elif op == "mul" and term.kind == "int" and "const" in (args[0].op, args[1].op):
        scale, other = args if args[0].op == "const" else args[::-1]
        found = {part: scale.value * multiple for part, multiple in as_sum(other).items()}
    else:
        found = {term: 1}
    return {part: multiple for part, multiple in found.items() if multiple}


def from_sum(parts: Sum) -> Term:
    found = ZERO
    for part, multiple in parts.items():
        found = found if part is ONE else found + (part if multiple == 1 else part * multiple)
    return found + const(parts.get(ONE, 0))


def difference(first: Term, second: Term) -> Term:
    return from_sum(as_sum(first - second))


def tidied(term: Term) -> Term:
    """Without what cancels in its whole-number arithmetic, or any clamp on an index that the data settles."""

    def rule(part: Term) -> Term | None:
        if part.op == "within" and not part.args[0].is_random:
            return rewrite(part.args[0], rule)
        if part.op in ("add", "sub") and part.kind == "int":
            return from_sum(as_sum(rebuild(part, [rewrite(arg, rule) for arg in part.args])))
        return None

    return rewrite(term, rule)
