"""The graph IR: a model's statements and expressions as frozen data. Equality ignores where they were written."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, assert_never

from ppl.errors import Span
from ppl.ir.labels import Label
from ppl.ir.operations import Numbers

# NumPy has 64, and results add some for chains, draws and values.
MOST_AXES = 60


class Tree:
    """A record of its annotated fields. Not a dataclass, since defining twenty of them slows every start."""

    __match_args__: tuple[str, ...] = ()
    span: Span

    def __init_subclass__(cls) -> None:
        setattr(cls, "__match_args__", cls.__match_args__ or tuple(cls.__annotations__))  # noqa: B010

    def __init__(self, *fields: Any, span: Span) -> None:
        self.__dict__.update(zip(self.__match_args__, fields, strict=True), span=span)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("the graph IR is immutable")

    def fields(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self.__match_args__])

    def _parts(self) -> list[object]:
        """The whole tree as a flat list, so that depth costs no recursion. Types tell `1` from `1.0` and `true`."""
        parts: list[object] = []
        pending: list[object] = [self]
        while pending:
            part = pending.pop()
            inside = part.fields() if isinstance(part, Tree) else part
            if isinstance(inside, tuple):
                parts += Match if type(part) is Grid else type(part), len(inside)
                pending += inside
            else:
                parts += type(part), part
        return parts

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self._parts() == other._parts()

    def __hash__(self) -> int:
        return hash(tuple(self._parts()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.fields()}"


class Literal(Tree):
    """A number, a Boolean or a quoted label."""

    value: Label | float


class Name(Tree):
    name: str


class Subscript(Tree):
    base: Expr
    indices: tuple[Expr, ...]


class Unary(Tree):
    operator: str
    operand: Expr


class Binary(Tree):
    operator: str
    left: Expr
    right: Expr


class Conditional(Tree):
    condition: Expr
    then: Expr
    otherwise: Expr


class Row(Tree):
    patterns: tuple[Name | Literal, ...]
    result: Expr


class Match(Tree):
    subjects: tuple[Expr, ...]
    rows: tuple[Row, ...]


class Grid(Match):
    """A `match` whose results are plain numbers, or arrays of them. Its rows become trees only on demand."""

    # For each subject, how each row spells its pattern. None if `numbers` has a row for every case, in order.
    patterns: tuple[tuple[str, ...], ...] | None
    numbers: Numbers
    make_rows: Callable[[], Iterable[Row]]

    def __init__(self, *fields: Any, span: Span) -> None:
        self.__dict__.update(zip(("subjects", "patterns", "numbers", "make_rows"), fields, strict=True), span=span)

    # To a type checker, `rows` stays the plain field of a `Match`.
    if not TYPE_CHECKING:

        @cached_property
        def rows(self) -> tuple[Row, ...]:
            return tuple(self.make_rows())


class ArrayLiteral(Tree):
    items: tuple[Expr, ...]


class Keyword(Tree):
    name: str
    value: Expr


class Call(Tree):
    function: Name
    arguments: tuple[Expr, ...]
    keywords: tuple[Keyword, ...]


class Binder(Tree):
    index: Name
    domain: Expr


class Reduction(Tree):
    function: Name
    binders: tuple[Binder, ...]
    body: Expr


class Range(Tree):
    first: Expr
    last: Expr


class Members(Tree):
    labels: tuple[Name | Literal, ...]


Expr = (
    Literal
    | Name
    | Subscript
    | Unary
    | Binary
    | Conditional
    | Match
    | ArrayLiteral
    | Call
    | Reduction
    | Range
    | Members
)


class DomainStatement(Tree):
    name: Name
    domain: Expr


class PlainTable(NamedTuple):
    """A `Grid` whose subjects are names. With no subjects it is one row."""

    subjects: Sequence[str]
    patterns: tuple[tuple[str, ...], ...] | None
    numbers: Numbers


class Declaration(Tree):
    """A `data`, `param`, `node` or `let`, as `kind` says."""

    kind: str
    name: Name
    subscripts: tuple[Expr, ...]
    type: Expr | None
    value: Expr | None
    law: Expr | None

    @staticmethod
    def tabled(name: Name, domain: Expr, table: PlainTable, make_law: Callable[[], Expr], span: Span) -> Declaration:
        """A single node whose law is the `Categorical` of `table`. That becomes a tree only on demand."""
        node = object.__new__(Declaration)
        vars(node).update(
            kind="node", name=name, subscripts=(), type=domain, value=None, span=span, table=table, make_law=make_law
        )
        return node

    if TYPE_CHECKING:
        table: PlainTable | None
    else:
        table = None

        @cached_property
        def law(self) -> Expr:
            return self.make_law()


class FactorStatement(Tree):
    potential: Expr


class Plate(Tree):
    binders: tuple[Binder, ...]
    body: tuple[Statement, ...]


class Observe(Tree):
    target: Expr
    value: Expr | None


class Query(Tree):
    targets: tuple[Expr, ...]
    conditions: tuple[Expr, ...]


Statement = DomainStatement | Declaration | FactorStatement | Plate | Observe | Query


def children(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Name() | Literal() | Members():
            return ()
        case Grid():
            return expr.subjects
        case Subscript():
            return (expr.base, *expr.indices)
        case Unary():
            return (expr.operand,)
        case Binary() | Conditional() | Range():
            return tuple(field for field in expr.fields() if not isinstance(field, str))
        case Match():
            return (*expr.subjects, *(row.result for row in expr.rows))
        case ArrayLiteral():
            return expr.items
        case Call():
            return (*expr.arguments, *(keyword.value for keyword in expr.keywords))
        case Reduction():
            return (*(binder.domain for binder in expr.binders), expr.body)
        case _:
            assert_never(expr)


def walk(*roots: Expr | None) -> Iterator[Expr]:
    """Every expression in `roots`, in reading order."""
    pending = [root for root in reversed(roots) if root is not None]
    while pending:
        expr = pending.pop()
        yield expr
        pending.extend(reversed(children(expr)))


def flatten(
    statements: tuple[Statement, ...], plates: tuple[Binder, ...] = ()
) -> Iterator[tuple[Statement, tuple[Binder, ...]]]:
    """Every statement, with the binders of the plates around it."""
    for statement in statements:
        yield statement, plates
        if isinstance(statement, Plate):
            yield from flatten(statement.body, plates + statement.binders)


def chain(expr: Binary, operators: Container[str]) -> list[Binary]:
    """The operations of `a + b - c ...`, in reading order. The first operand is the `left` of the first."""
    links = [expr]
    while isinstance(links[-1].left, Binary) and links[-1].left.operator in operators:
        links.append(links[-1].left)
    return links[::-1]


def head(expr: Expr) -> Name | None:
    """The variable of `x` or `x[...]`."""
    while isinstance(expr, Subscript):
        expr = expr.base
    return expr if isinstance(expr, Name) else None
