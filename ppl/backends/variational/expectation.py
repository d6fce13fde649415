"""The expectation of a term under a product of factors, as a term in their moments."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from functools import reduce as fold
from itertools import product

import numpy as np

from ppl.backends.predictors import gauss_hermite, is_affine, predictors_in
from ppl.backends.variational.blocks import Block, Misfit, Scope
from ppl.backends.variational.finite import Finite
from ppl.backends.variational.frames import State
from ppl.backends.variational.normal import Normals
from ppl.factors.squares import LINEAR, is_square
from ppl.ir.arrays import Array, Loop, constant_array
from ppl.ir.formulas import exp, finite_or_zero, log, weigh
from ppl.ir.operations import REDUCTIONS
from ppl.ir.terms import (
    ONE,
    ZERO,
    Term,
    apply,
    cast,
    choose,
    const,
    index,
    is_nonnegative,
    load,
    reduce,
    rewrite,
    substitute,
    subterms,
    total,
)

# What an impossible case of finite unknowns counts for. It is finite only while a start is sought.
FLOOR = Array("floor", "real")
# Places along each axis of a quadrature, by how many axes it has.
_PLACES = {1: 20, 2: 10, 3: 6, 4: 4}
_MOST_CASES, _MOST_UNROLLED = 1 << 20, 16


class Expectation:
    def __init__(self, state: State, block_of: Mapping[Array, Block]) -> None:
        self._state, self._block_of = state, block_of
        # Terms whose derivatives cancel.
        self.held: set[Term] = set()
        # Whether a hard constraint on continuous unknowns has been left out, to be checked afterwards.
        self.met_wall = False

    def blocks(self, term: Term) -> list[Block]:
        arrays = sorted((array for array in term.arrays if array in self._block_of), key=lambda array: array.serial)
        return list(dict.fromkeys(self._block_of[array] for array in arrays))

    def varies(self, term: Term) -> bool:
        return term.is_random and any(array in self._block_of for array in term.arrays)

    def is_fixed(self, term: Term) -> bool:
        return not (self.varies(term) or self._state.moves(term))

    def is_predictor(self, term: Term) -> bool:
        blocks = self.blocks(term)
        return len(blocks) == 1 and isinstance(blocks[0], Normals) and is_affine(term, self.varies, self.is_fixed)

    def of(self, term: Term, scope: Scope) -> Term:
        return self._product([term], scope)

    def _product(self, terms: Sequence[Term], scope: Scope) -> Term:
        factors = [factor for term in terms for factor in self._factors(term)]
        coefficient = fold(weigh, (factor for factor in factors if not self.varies(factor)), ONE)
        groups: list[tuple[set[Block], list[Term]]] = []
        for factor in filter(self.varies, factors):
            blocks = set(self.blocks(factor))
            tied = [group for group in groups if group[0] & blocks]
            groups = [group for group in groups if not group[0] & blocks]
            groups.append((blocks.union(*(own for own, _ in tied)), [*(f for _, own in tied for f in own), factor]))
        return weigh(coefficient, fold(Term.__mul__, (self._tied(own, scope) for _, own in groups), ONE))

    def _factors(self, term: Term) -> Iterator[Term]:
        parts = self._split(term) if self.varies(term) and not self.is_predictor(term) else None
        yield from (term,) if parts is None else (factor for part in parts for factor in self._factors(part))

    def _split(self, term: Term) -> Sequence[Term] | None:
        op, first, last = term.op, term.args[0], term.args[-1]
        if op in ("mul", "weigh") or is_square(term):
            return first, first if op == "pow" else last
        if op == "neg":
            return const(-1), first
        if op == "div":
            return first, last**-1
        if op == "pow" and not self.varies(last):
            if first.op in ("mul", "div") and any(map(is_nonnegative, first.args)):
                return first.args[0] ** last, first.args[1] ** (last if first.op == "mul" else -last)
            if first.op == "exp":
                return (exp(last * first.args[0]),)
        if op == "exp" and first.op in ("add", "sub") and len(self.blocks(first)) > 1:
            return exp(first.args[0]), exp(first.args[1] if first.op == "add" else -first.args[1])
        if op == "log" and first.op in ("mul", "div") and any(map(is_nonnegative, first.args)):
            return (apply("add" if first.op == "mul" else "sub", *map(log, first.args)),)
        if op == "log" and first.op == "if" and not self.varies(first.args[0]):
            return (choose(first.args[0], log(first.args[1]), log(first.args[2])),)
        return None

    def _tied(self, factors: list[Term], scope: Scope) -> Term:
        """Of a product that does not fall into independent parts."""
        is_open = all(self.is_predictor(factor) or factor.op not in ("add", "sub") for factor in factors)
        if is_open and scope.is_product and (found := self._tallied(factors, scope)) is not None:
            return found
        # A lone sum is opened first, so that each of its terms lists the cases of its own unknowns only.
        if len(factors) == 1 and (found := self._distributed(factors, scope)) is not None:
            return found
        for part in (part for factor in factors for part in subterms(factor, self.varies)):
            block = self._block_of.get(part.value) if part.op == "load" else None
            if isinstance(block, Finite) and not self.varies(part.args[0]) and scope.settles(part):
                return self._enumerated(block, part, factors, scope)
        scope = scope._replace(is_product=True)
        if (found := self._distributed(factors, scope, opens_sums=False)) is not None:
            return found
        if (found := self._tallied(factors, scope)) is not None:
            return found
        if (found := self._distributed(factors, scope)) is not None:
            return found
        blocks = list(dict.fromkeys(block for factor in factors for block in self.blocks(factor)))
        if any(isinstance(block, Finite) for block in blocks):
            return self._product(self._unrolled(factors, blocks, scope), scope)
        if len(factors) == 1 and factors[0].op == "require":
            self.met_wall = True
            return ZERO
        if all(isinstance(block, Normals) for block in blocks):
            return self._gaussian(factors, scope)
        if len(blocks) > 1:
            raise Misfit([node for block in blocks if not isinstance(block, Normals) for node in block.nodes])
        return blocks[0].expect(factors, scope)

    def _distributed(self, factors: list[Term], scope: Scope, opens_sums: bool = True) -> Term | None:
        for at, factor in enumerate(factors):
            op, args, others = factor.op, factor.args, [*factors[:at], *factors[at + 1 :]]
            if self.is_predictor(factor):
                continue
            if op in ("add", "sub"):
                return apply(op, *(self._product([arg, *others], scope) for arg in args))
            if op == "real" and args[0].kind == "int" and args[0].op in ("add", "sub", "mul", "sum"):
                return self._product([args[0], *others], scope)
            if op == "if" and not self.varies(args[0]):
                return choose(args[0], *(self._product([arg, *others], scope) for arg in args[1:]))
            if op == "sum" and opens_sums and not self.varies(args[0]):
                loop = Loop(index("j"), args[0])
                body = self._product([substitute(args[1], {factor.value: loop.over}), *others], scope.within(loop))
                return reduce("sum", *loop, body)
        return None

    def _enumerated(self, block: Finite, element: Term, factors: list[Term], scope: Scope) -> Term:
        loop = Loop(index("k"), const(block.values.size))
        inner = scope.within(loop)._replace(taken=(*scope.taken, (element, loop.over)))
        sizes = (each.size.value for each in inner.loops if any(each.over is over for _, over in inner.taken))
        if math.prod(sizes) > _MOST_CASES:
            raise Misfit(block.nodes, "with so many other finite unknowns that their cases cannot be listed")
        value = cast(int(block.values[0]) + loop.over, element.kind)
        cases = [rewrite(factor, {element: value}.get) for factor in factors]
        body = self._product(cases, inner)
        if not any(map(self.varies, cases)):
            body = choose(body > -math.inf, body, load(FLOOR))
        return reduce("sum", *loop, weigh(block.chance(element, loop.over, scope), body))

    def _tallied(self, factors: list[Term], scope: Scope) -> Term | None:
        """A sum that depends only on how many of a run of labels have each value, or its square, needs no loop."""
        for whole in (factor for factor in factors if factor.op == "sum" and not self.varies(factor.args[0])):
            run, body = Loop(whole.value, whole.args[0]), whole.args[1]
            others = [factor for factor in factors if factor is not whole]
            loads = (part for part in subterms(body) if part.op == "load")
            labels = [(part, block) for part in loads if isinstance(block := self._block_of.get(part.value), Finite)]
            if len(labels) != 1 or len(factors) - len(others) > 2:
                continue
            (label, block), address = labels[0], labels[0][0].args[0]
            start = ZERO if address is run.over else address.args[0] if address.args[1:] == (run.over,) else address
            is_run = address.op in ("index", "add") and self.is_fixed(start) and self.is_fixed(run.size)
            is_apart = all(label.value not in each.arrays for each in (*others, *(each for each, _ in scope.taken)))
            if not (is_run and is_apart and start.indices | run.size.indices <= scope.points.indices.keys()):
                continue
            loops = [Loop(index("k"), const(block.width)) for _ in range(len(factors) - len(others))]
            cases = [rewrite(body, {label: cast(int(block.values[0]) + k, label.kind)}.get) for k, _ in loops]
            if run.over not in cases[0].indices:
                tally = block.tally(scope.points, run, address)
                inner = self._product([*cases, *others], fold(Scope.within, loops, scope))
                found = weigh(tally.expected(*(k for k, _ in loops)), inner)
                for over, size in loops:
                    found = reduce("sum", over, size, found)
                return found
        return None

    def _unrolled(self, factors: list[Term], blocks: list[Block], scope: Scope) -> list[Term]:
        """With a short reduction over finite unknowns written out, so that their cases can be listed."""
        for part in (part for factor in factors for part in subterms(factor, self.varies)):
            if (
                part.op in REDUCTIONS
                and self.varies(part)
                and not (size := part.args[0]).indices
                and self.is_fixed(size)
            ):
                count = int(scope.points.reading(self._state.read)(size).item())
                if 0 < count <= _MOST_UNROLLED:
                    bodies = (substitute(part.args[1], {part.value: const(at)}) for at in range(count))
                    whole = fold(partial(apply, REDUCTIONS[part.op][0]), bodies)
                    return [rewrite(factor, {part: cast(whole, part.kind)}.get) for factor in factors]
        nodes = [node for block in blocks if isinstance(block, Finite) for node in block.nodes]
        raise Misfit(nodes, "through a function of many of its elements at once")

    def _normals(self, predictor: Term) -> Normals:
        block = self.blocks(predictor)[0]
        assert isinstance(block, Normals)
        return block

    def _gaussian(self, factors: list[Term], scope: Scope) -> Term:
        first, whole = factors[0], fold(Term.__mul__, factors)
        if len(factors) <= 2 and all(map(self.is_predictor, factors)):
            return whole + self._normals(first).covariance(first, factors[1], scope) if factors[1:] else first
        for block in self.blocks(whole):
            block.is_exact = False
        if all(factor.op == "exp" for factor in factors):
            power = total(factor.args[0] for factor in factors)
            if self.is_predictor(power):
                return exp(power + 0.5 * self._normals(power).variance(power, scope))
        if len(factors) == 1 and first.op == "log" and first.args[0].op == "sum":
            loop, body = Loop(first.args[0].value, first.args[0].args[0]), first.args[0].args[1]
            if body.op == "exp" and self.is_predictor(body.args[0]):
                # By Jensen's inequality this is too large, and a softmax subtracts it.
                power = body.args[0] + 0.5 * self._normals(body).variance(body.args[0], scope.within(loop))
                self.held.add(shift := finite_or_zero(reduce("greatest", *loop, power)))
                return shift + log(reduce("sum", *loop, exp(power - shift)))
        return self._by_quadrature(whole, scope)

    def _by_quadrature(self, term: Term, scope: Scope) -> Term:
        nodes = [node for block in self.blocks(term) for node in block.nodes]
        predictors = predictors_in(term, self.varies, self.is_predictor)
        if predictors is None or len(predictors) not in _PLACES:
            raise Misfit(nodes, f"through a function of more than {max(_PLACES)} affine predictors at once")
        if any(map(self._is_step, subterms(term, self.varies))):
            raise Misfit(nodes, "through a threshold, where the density has no curvature")
        places, weights = gauss_hermite(_PLACES[len(predictors)])
        grid, at = np.array(list(product(range(places.size), repeat=len(predictors)))), index("place")
        normals = [load(constant_array(places[column]), at) for column in grid.T]
        # The rows of the Cholesky factor of the predictors' covariance.
        roots: list[list[Term]] = []
        for predictor in predictors:
            block, row = self._normals(predictor), list[Term]()
            for other, earlier in zip(predictors, roots):
                shared = block.covariance(predictor, other, scope) if block.reads(other) else ZERO
                row.append(
                    (shared - total(map(Term.__mul__, row, earlier))) / earlier[-1] if shared is not ZERO else ZERO
                )
            roots.append([*row, block.sd(block.variance(predictor, scope) - total(each**2 for each in row))])
        moved = {each: each + total(map(Term.__mul__, row, normals)) for each, row in zip(predictors, roots)}
        weight = load(constant_array(weights[grid].prod(axis=1)), at)
        return reduce("sum", at, const(len(grid)), weight * rewrite(term, moved.get))

    def _is_step(self, part: Term) -> bool:
        """Densities also compare, but only to choose between two forms of one smooth function, far from zero."""
        if not self.varies(part) or part.op not in ("lt", "le", "floor", "ceil", "int"):
            return False
        is_plain = all(arg.op in LINEAR or arg.op in ("exp", "sigmoid") for arg in part.args if self.varies(arg))
        return part.op not in ("lt", "le") or (
            is_plain and all(arg.op != "const" or abs(arg.value) < 1e4 for arg in part.args)
        )
