"""`if` and `match`, for values and distributions alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from ppl.compiler.context import Context, Pending, Want, limit_axes, quote, unknown
from ppl.compiler.domains import label_of
from ppl.compiler.folding import RUN, Fold, folded
from ppl.compiler.program import Tensor
from ppl.compiler.values import (
    align,
    as_member,
    as_number,
    condition,
    constant_of,
    find_label,
    is_continuous,
    literal_axis,
    single,
)
from ppl.errors import ModelError, counted
from ppl.ir import tree
from ppl.ir.arrays import BOOL, Domain, constant_array
from ppl.ir.labels import show_label
from ppl.ir.operations import Numbers
from ppl.ir.terms import TRUE, ZERO, Term, cast, choose, every, load

T = TypeVar("T")
MOST_CASES = 1 << 26


class Arm(NamedTuple):
    """`result` is taken if `fits` and no earlier arm does."""

    fits: Term
    result: tree.Expr
    context: Context


class Choice(NamedTuple):
    arms: list[Arm]
    # For a `match` over known domains: the arm for each case, and the number of the case that holds.
    table: tuple[Numbers, Term] | None = None


def is_label(expr: tree.Expr, context: Context) -> bool:
    """Whether `expr` has no meaning until a domain is known."""
    match expr:
        case tree.Name():
            return not context.knows(expr.name)
        case tree.Literal():
            return isinstance(expr.value, str)
        case tree.Conditional() | tree.Match() | tree.ArrayLiteral():
            return all(is_label(leaf, context) for leaf in leaves(expr))
    return False


def leaves(expr: tree.Expr) -> Iterator[tree.Expr]:
    """The values that `expr` chooses among or lists."""
    if isinstance(expr, tree.ArrayLiteral | tree.Conditional | tree.Match):
        for part in expr.items if isinstance(expr, tree.ArrayLiteral) else _results(expr):
            yield from leaves(part)
    else:
        yield expr


def _ladder(expr: tree.Conditional) -> list[tree.Conditional]:
    """Each `if` of `if ... else if ... else ...`."""
    rungs = [expr]
    while isinstance(rungs[-1].otherwise, tree.Conditional):
        rungs.append(rungs[-1].otherwise)
    return rungs


def _results(expr: tree.Conditional | tree.Match) -> list[tree.Expr]:
    if isinstance(expr, tree.Match):
        return [row.result for row in expr.rows]
    rungs = _ladder(expr)
    return [*(rung.then for rung in rungs), rungs[-1].otherwise]


def choice_of(expr: tree.Conditional | tree.Match, context: Context) -> Choice:
    if context.is_sketch:
        return Choice([Arm(unknown(), result, context) for result in _results(expr)])
    if isinstance(expr, tree.Match):
        return _match(expr, context)
    arms, unmet, rungs = [], Fold(Term.__and__, TRUE), _ladder(expr)
    for rung in rungs:
        inner = context.given(unmet.result())
        test = condition(rung.condition, inner)
        arms.append(Arm(test, rung.then, inner.given(test)))
        unmet.add(~test)
    return Choice([*arms, Arm(TRUE, rungs[-1].otherwise, context.given(unmet.result()))])


def each_arm(arms: Sequence[Arm], compile_arm: Callable[[Arm], T]) -> list[tuple[Arm, T]]:
    """In a sketch, arms that depend on the variable being sketched are left out."""
    done = []
    for arm in arms:
        with suppress(Pending):
            done.append((arm, compile_arm(arm)))
    if not done:
        raise Pending
    return done


def nest(arms: Sequence[Arm], results: Sequence[T], branch: Callable[[Term, T, T], T]) -> T:
    """The result of the first arm that fits. Many arms are halved, to keep the term shallow."""
    half = len(arms) // 2 if len(arms) > RUN else 1
    if len(arms) == 1:
        return results[0]
    fits = folded(Term.__or__, [arm.fits for arm in arms[:half]])
    return branch(fits, nest(arms[:half], results[:half], branch), nest(arms[half:], results[half:], branch))


def chosen_value(expr: tree.Conditional | tree.Match, context: Context, want: Want) -> Tensor:
    choice = choice_of(expr, context)
    arms, values = zip(*in_one_domain(choice.arms, want))
    constants = [constant_of(value) for value in values] if choice.table else [None]
    is_simplex, domain = all(value.is_simplex for value in values), values[0].domain
    if choice.table and all(numbers is not None for numbers in constants):
        rows = [numbers for numbers in constants if numbers is not None]
        if len({row.shape for row in rows}) == 1:
            arm_of_case, address = choice.table
            axes = tuple(map(literal_axis, rows[0].shape))
            for axis in axes:
                address = address * axis.size + axis.over
            return Tensor(axes, load(constant_array(np.stack(rows)[arm_of_case]), address), domain, is_simplex)
    axes, aligned = align(values, [arm.result for arm in arms], context)
    return Tensor(axes, nest(arms, aligned, choose), domain, is_simplex)


def in_one_domain(arms: Sequence[Arm], want: Want) -> list[tuple[Arm, Tensor]]:
    """The arms' values, either all in one domain or all numbers."""
    labels = [arm for arm in arms if is_label(arm.result, arm.context)]
    others = [arm for arm in arms if not is_label(arm.result, arm.context)]
    done = each_arm(others, lambda arm: arm.context.value(arm.result, want)) if others else []
    if labels and not want.domain:
        found = next((value.domain for _, value in done if value.domain), None)
        want = want._replace(domain=found or domain_of_labels([arm.result for arm in labels], arms[0].context))
    values = {id(arm): value for arm, value in done} | {id(arm): arm.context.value(arm.result, want) for arm in labels}
    pairs = [(arm, values[id(arm)]) for arm in arms if id(arm) in values]
    domains = [value.domain for _, value in pairs]
    if domains[0] and all(domain and domain.same_as(domains[0]) for domain in domains):
        return pairs
    worded = next((domain for domain in domains if domain and domain.has_text), None)
    if worded:
        return [(arm, as_member(value, worded, arm.result, arm.context)) for arm, value in pairs]
    return [(arm, as_number(value, arm.result, arm.context)) for arm, value in pairs]


def domain_of_labels(exprs: Sequence[tree.Expr], context: Context) -> Domain | None:
    """The one declared domain that has all these labels; or else, if they are quoted, a domain of their own."""
    written = [leaf for expr in exprs for leaf in leaves(expr) if isinstance(leaf, tree.Name | tree.Literal)]
    labels = list(dict.fromkeys(map(label_of, written)))
    homes = [domain for domain in context.symbols.declared_domains() if set(labels) <= set(domain.members or ())]
    if len(homes) == 1:
        return homes[0]
    return Domain.of(labels) if all(isinstance(leaf, tree.Literal) for leaf in written) else None


class _Subject(NamedTuple):
    """What a `match` looks at. If its members are not known, its cases are the patterns and then "anything else"."""

    value: Tensor
    cases: Sequence[object]
    is_known: bool


def _is_wildcard(pattern: tree.Expr) -> bool:
    return isinstance(pattern, tree.Name) and pattern.name == "_"


def _match(expr: tree.Match, context: Context) -> Choice:
    limit_axes(len(expr.subjects), expr)
    for row in expr.rows:
        if len(row.patterns) != len(expr.subjects):
            message = (
                f"this row has {counted(len(row.patterns), 'pattern')}, but the `match` needs {len(expr.subjects)}"
            )
            raise ModelError(message, row.span, "give one for each value matched, with `_` for any value")
    columns = zip(*(row.patterns for row in expr.rows))
    subjects = [_subject(subject, column, context) for subject, column in zip(expr.subjects, columns)]
    shape = [len(subject.cases) for subject in subjects]
    if np.prod(shape, dtype=float) > MOST_CASES:
        raise ModelError(f"this `match` has over {MOST_CASES:,} cases", expr.span, "split it, or use `if`")
    arm_of_case = np.full(shape, -1, dtype=np.int32)
    found: list[dict[str, tuple[int | slice, Term]]] = [{} for _ in subjects]
    tests = []
    for number, row in enumerate(expr.rows):
        keys = list(map(repr, row.patterns))
        for key, pattern, subject, known in zip(keys, row.patterns, subjects, found):
            if key not in known:
                known[key] = _pattern(pattern, subject, context)
        cases, parts = zip(*(known[key] for key, known in zip(keys, found)))
        covered = arm_of_case[(*cases, ...)]
        if not (covered < 0).any():
            raise ModelError("this row is never reached", row.span, "earlier rows cover all its cases")
        covered[covered < 0] = number
        tests.append(every(parts))
    if all(subject.is_known for subject in subjects):
        _require_every_case(expr, subjects, arm_of_case)
        case = reduce(lambda at, subject: at * len(subject.cases) + subject.value.term, subjects, ZERO)
        arm = load(constant_array(arm_of_case), case)
        arms = [
            Arm(fits, row.result, context.given(arm.equals(at))) for at, (fits, row) in enumerate(zip(tests, expr.rows))
        ]
        return Choice(arms, (arm_of_case.ravel(), case))
    arms, unmet = [], Fold(Term.__and__, TRUE)
    for fits, row in zip(tests, expr.rows):
        arms.append(Arm(fits, row.result, context.given(unmet.result() & fits)))
        unmet.add(~fits)
    context = context.given(unmet.result())
    message = "this `match` has no row for `" + ", ".join("{}" for _ in subjects) + "`"
    context.check(~TRUE, message, expr.span, *(subject.value for subject in subjects), help="add one, or a row of `_`")
    return Choice(arms)


def _subject(expr: tree.Expr, patterns: Sequence[tree.Name | tree.Literal], context: Context) -> _Subject:
    value = single(context.value(expr), expr)
    members = value.domain.known_members if value.domain else None
    if members is not None:
        return _Subject(value, members, True)
    if is_continuous(value.term):
        raise ModelError(f"{quote(expr)} is continuous, so it has no cases to match", expr.span, "use `if`")
    labels = dict.fromkeys(label_of(pattern) for pattern in patterns if not _is_wildcard(pattern))
    return _Subject(value, [*labels, None], False)


def _pattern(pattern: tree.Name | tree.Literal, subject: _Subject, context: Context) -> tuple[int | slice, Term]:
    """The cases that a pattern covers, and the test for them."""
    if _is_wildcard(pattern):
        return slice(None), TRUE
    label, value = label_of(pattern), subject.value
    if isinstance(pattern, tree.Name) and context.knows(pattern.name):
        raise ambiguous_label(pattern)
    if subject.is_known and label in subject.cases:
        case = subject.cases.index(label)
    elif value.domain and value.domain.is_open and isinstance(label, bool):
        return subject.cases.index(label), value.term.equals(find_label(label, value.domain, pattern, context))
    elif value.domain and (subject.is_known or isinstance(label, str)):
        position = find_label(label, value.domain, pattern, context)
        if not subject.is_known:
            return subject.cases.index(label), value.term.equals(position)
        case = position.value
    elif isinstance(label, str):
        cure = "declare its type, as in `data x: {a, b}`"
        raise ModelError(f"{quote(pattern)} is a label, but it is matched with a number", pattern.span, cure)
    else:
        return subject.cases.index(label), as_number(value, pattern, context).term.equals(label)
    if value.domain is BOOL:
        return case, value.term if case else ~value.term
    return case, cast(value.term, "int").equals(case)


def ambiguous_label(name: tree.Name) -> ModelError:
    cure = f'write "{name.name}" for the label, or rename the variable'
    return ModelError(f"`{name.name}` is both a label and a variable", name.span, cure)


def _require_every_case(expr: tree.Match, subjects: Sequence[_Subject], arm_of_case: Numbers) -> None:
    missing = np.argwhere(arm_of_case < 0)
    if len(missing):
        case = ", ".join(show_label(subject.cases[at]) for subject, at in zip(subjects, missing[0]))
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise ModelError(f"this `match` has no row for `{case}`{more}", expr.span, "add one, or a row of `_`")
