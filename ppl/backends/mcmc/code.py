"""The generated functions that give a unit's conditional distribution."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ppl.backends.mcmc.neighbours import Part, Units
from ppl.factors.conditionals import CONSTANT, Expansion, Focus, Statistic, log_counts
from ppl.ir.arrays import Loop
from ppl.ir.formulas import weigh
from ppl.ir.terms import ZERO, Term, cast, choose, const, index, load, reduce, substitute, total
from ppl.native.rooms import nested
from ppl.native.statements import OUT, Function, Put, Repeat, Statement, When

_LINEAR, _SQUARE = Statistic(1), Statistic(2)


def summed(parts: Iterable[Part]) -> Term:
    def one(part: Part) -> Term:
        term = cast(total(part.terms), "real")
        for over, size in reversed(part.loops):
            term = reduce("sum", over, size, term)
        return term

    return total(map(one, parts))


def finite_weights(units: Units, parts: Sequence[Part], least: Term, size: Term) -> Function:
    """Leaves the log weight of each value in `out`."""
    k = index("k")
    value = cast(least + k, units.array.kind)
    if units.refresh:
        body = [Put(units.array, units.address, value), *units.refresh, Put(OUT, k, summed(parts))]
        return Function([Repeat(k, size, body)])

    def for_each_value(term: Term, adds: bool) -> list[Statement]:
        if size.op == "const" and size.value <= 2:
            return [Put(OUT, const(at), substitute(term, {k: const(at)}), adds) for at in range(size.value)]
        return [Repeat(k, size, [Put(OUT, k, term, adds)])]

    focus, statements = units.focus(value), for_each_value(ZERO, adds=False)
    for part in parts:
        statements += nested(part.loops, for_each_value(focus.on(total(part.terms), part.only), adds=True))
    return Function(statements)


class Split(NamedTuple):
    """A conditional as the coefficients of some statistics, in each part, and what is left over."""

    focus: Focus
    coefficients: list[tuple[tuple[Loop, ...], dict[Statistic, Term]]]
    rest: list[Part]

    @property
    def statistics(self) -> list[Statistic]:
        return list(dict.fromkeys(key for _, found in self.coefficients for key in found))

    def gather(self, statistics: Sequence[Statistic]) -> list[Statement]:
        """Leaves the coefficient of each in `out`."""
        body: list[Statement] = [Put(OUT, const(at), ZERO) for at in range(len(statistics))]
        for loops, found in self.coefficients:
            body += nested(loops, [Put(OUT, const(statistics.index(key)), term, True) for key, term in found.items()])
        return body


def expansion_of(focus: Focus, term: Term, only: Term | None) -> Expansion | None:
    found = focus.expand(focus.on(term, only))
    # Multiplying out a square of anything but x itself would cancel digits that nothing here restores.
    return None if found is None or any(key.rest.op == "mul" or abs(key.power) > 2 for key in found) else found


def split(units: Units, parts: Sequence[Part]) -> Split:
    focus = units.focus()
    if units.refresh or units.is_row:
        return Split(focus, [], list(parts))
    coefficients, rest = [], []
    for part in parts:
        found: dict[Statistic, Term] = {}
        left = []
        for term in part.terms:
            expansion = expansion_of(focus, term, part.only)
            if expansion is None:
                left.append(term)
            else:
                found |= {key: found.get(key, ZERO) + value for key, value in expansion.items() if key != CONSTANT}
        coefficients += [(part.loops, found)] if found else []
        rest += [part._replace(terms=left)] if left else []
    return Split(focus, coefficients, rest)


def prepared_density(units: Units, found: Split) -> tuple[Function, Function]:
    """One function to gather what does not depend on the unit's value, and one for the density given that."""
    statistics, x = found.statistics, load(units.array, units.address)
    body = found.gather(statistics)
    weights = {key: load(OUT, at) for at, key in enumerate(statistics)}
    terms = [summed(found.rest)]
    if _LINEAR in weights and _SQUARE in weights:
        # Measured from the present value, since the two may be large and nearly cancel.
        body.append(Put(OUT, const(len(statistics)), x))
        start = load(OUT, len(statistics))
        terms.append((x - start) * (weights.pop(_LINEAR) + weights.pop(_SQUARE) * (x + start)))
    terms += [weigh(weight, found.focus.at(found.focus.statistic(key), x)) for key, weight in weights.items()]
    return Function(body), Function(units.refresh, total(terms))


def dirichlet_counts(units: Units, parts: Sequence[Part], size: Term) -> Function | None:
    """Leaves the coefficient of the log of each element of a row in `out`; None if the conditional has other terms."""
    k = index("k")
    body: list[Statement] = [Repeat(k, size, [Put(OUT, k, ZERO)])]
    for part in parts:
        counts = None if units.refresh else log_counts(total(part.terms), units.array)
        if counts is None:
            return None
        for loops, guard, address, weight in counts:
            place = address - units.address
            is_in_row = choose(guard, (place >= 0) & (place < size), False)
            body += nested((*part.loops, *loops), [When(is_in_row, [Put(OUT, place, weight, True)])])
    return Function(body)
