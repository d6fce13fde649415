"""A weighted sum of log densities, split into the parts that read some parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ppl.ir.arrays import Loop
from ppl.ir.formulas import weigh
from ppl.ir.operations import REDUCTIONS
from ppl.ir.terms import FALSE, ONE, TRUE, Term, choose, reduce, rewrite, subterms, total

Varies = Callable[[Term], bool]
_MOST_SPLITS = 6


class Addend(NamedTuple):
    """`scale * term`, summed over `loops` where `guard` holds. Only `term` reads the parameters."""

    loops: tuple[Loop, ...]
    guard: Term
    scale: Term
    term: Term

    def share(self, weight: Term, value: Term) -> Term:
        """Of something that stands for `term`. It is 0 where the weight is, even if the value is undefined."""
        return choose(self.guard, weigh(weight, self.scale * value), 0.0)

    def counted(self, weight: Term) -> Term:
        return choose(self.guard, weight, 0.0)


def addends(term: Term, varies: Varies, splits: int = 0) -> Iterator[Addend]:
    """So many `splits` may be made on conditions inside a part, so that it reads just one element in each case."""
    if not varies(term):
        return
    op, (first, *others) = term.op, term.args or (term,)

    def scaled(part: Term, factor: Term | float) -> Iterator[Addend]:
        return (each._replace(scale=each.scale * factor) for each in addends(part, varies, splits))

    def guarded(test: Term, branches: list[Term], splits: int) -> Iterator[Addend]:
        for guard, branch in zip((test, ~test), branches):
            yield from (each._replace(guard=guard & each.guard) for each in addends(branch, varies, splits))

    if op in ("add", "sub", "neg"):
        yield from scaled(first, -1 if op == "neg" else 1)
        yield from scaled(others[0], 1 if op == "add" else -1) if others else ()
    elif op == "sum" and not varies(first):
        loop = Loop(term.value, first)
        yield from (each._replace(loops=(loop, *each.loops)) for each in addends(others[0], varies, splits))
    elif op == "if" and not varies(first):
        yield from guarded(first, others, splits)
    elif op in ("mul", "weigh", "div") and not varies(others[0]):
        yield from scaled(first, 1 / others[0] if op == "div" else others[0])
    elif op in ("mul", "weigh") and not varies(first):
        yield from scaled(others[0], first)
    elif splits and (test := _inner_condition(term, varies)) is not None:
        yield from guarded(test, [rewrite(term, {test: truth}.get) for truth in (TRUE, FALSE)], splits - 1)
    else:
        yield Addend((), TRUE, ONE, term)


def single_addends(term: Term, varies: Varies) -> Iterator[Addend]:
    return addends(term, varies, _MOST_SPLITS)


def _inner_condition(term: Term, varies: Varies) -> Term | None:
    inside = subterms(term, lambda part: varies(part) and part.op not in REDUCTIONS and part.op != "load")
    return next(
        (part.args[0] for part in inside if part.op == "if" and varies(part) and not varies(part.args[0])), None
    )


def varying_part(term: Term, varies: Varies) -> Term:
    """`term`, less what is constant in the parameters."""

    def whole(addend: Addend) -> Term:
        found = choose(addend.guard, weigh(addend.scale, addend.term), 0.0)
        for over, size in reversed(addend.loops):
            found = reduce("sum", over, size, found)
        return found

    return total(map(whole, addends(term, varies)))
