"""Where an expression stands: the indices in scope, the conditions that guard it, and what is expected of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from ppl.compiler.program import Check, Tensor
from ppl.errors import ModelError, Span
from ppl.ir import tree
from ppl.ir.arrays import Axis, Domain
from ppl.ir.labels import show_number
from ppl.ir.terms import FALSE, TRUE, Term, index


class Want(NamedTuple):
    """`domain` is where a bare label is looked up. `finish` is applied to each branch of an `if` or `match`."""

    domain: Domain | None = None
    finish: Callable[[Tensor, tree.Expr, Context], Tensor] | None = None
    # Whether `t - 1` steps along `domain`.
    steps: bool = False


ANYTHING = Want()


class Pending(Exception):
    """A sketch reached a variable whose type is what is being worked out."""


def unknown() -> Term:
    """A condition that a sketch does not look into."""
    return index("unknown").equals(0)


class Symbols(Protocol):
    """The model's names."""

    def variable(self, name: tree.Name) -> Tensor: ...
    def is_variable(self, name: str) -> bool: ...
    def is_domain(self, name: str) -> bool: ...
    def named_domain(self, name: tree.Name, rows: tuple[Axis, ...] | None) -> Domain: ...
    def declared_domains(self) -> Iterable[Domain]: ...
    def names(self) -> Iterable[str]: ...
    def expression(self, expr: tree.Expr, context: Context, want: Want) -> Tensor: ...


@dataclass(frozen=True)
class Context:
    symbols: Symbols
    checks: list[Check]
    axes: tuple[Axis, ...] = ()
    indices: Mapping[str, Axis] = field(default_factory=dict)
    guard: Term = TRUE
    # A sketch finds only the type of a variable that depends on itself: it skips conditions and subscripts.
    is_sketch: bool = False

    def value(self, expr: tree.Expr, want: Want = ANYTHING) -> Tensor:
        return self.symbols.expression(expr, self, want)

    def knows(self, name: str) -> bool:
        return name in self.indices or self.symbols.is_variable(name)

    def given(self, condition: Term) -> Context:
        return replace(self, guard=self.guard & condition)

    def over(self, axes: Iterable[Axis]) -> Context:
        return replace(self, axes=(*self.axes, *axes))

    def bind(self, name: tree.Name, domain: Domain) -> Context:
        if self.knows(name.name) or self.symbols.is_domain(name.name):
            raise ModelError(f"the name `{name.name}` is already in use", name.span, "give this index another name")
        limit_axes(len(self.axes) + 1, name)
        axis = Axis.along(domain, name.name)
        return replace(self, axes=(*self.axes, axis), indices={**self.indices, name.name: axis})

    def check(self, holds: Term, message: str, span: Span, *shown: Term | Tensor | Domain, **details: Any) -> None:
        """Require `holds`: now if the text alone settles it, else once there is data."""
        if holds is TRUE or self.guard is FALSE or self.is_sketch:
            return
        texts = [_known_text(item) for item in shown]
        if holds is FALSE and (self.guard is TRUE or details.get("rigour", "proof") != "proof") and None not in texts:
            raise ModelError(message.format(*texts), span, details.get("help"))
        self.checks.append(Check(self.axes, self.guard, holds, message, span, shown, **details))


def _known_text(item: Term | Tensor | Domain) -> str | None:
    if isinstance(item, Domain):
        return describe_members(item, item.known_members) if item.known_members is not None else None
    return show_number(item.value) if isinstance(item, Term) and item.op == "const" else None


def describe_members(domain: Domain, members: Any) -> str:
    if not len(members):
        text = "empty"
    elif isinstance(members, range):
        text = f"{members[0]}..{members[-1]}"
    else:
        text = str(Domain.of(members))
    if not domain.name:
        return text
    return f"`{domain.name}` {text}" if text.startswith("{") else f"`{domain.name}` ({text})"


def limit_axes(count: int, expr: tree.Tree) -> None:
    if count > tree.MOST_AXES:
        raise ModelError(f"this needs {count:,} axes; the limit is {tree.MOST_AXES}", expr.span)


def quote(expr: tree.Tree, most: int = 40) -> str:
    """An expression as it was written, for a message."""
    text = " ".join(expr.span.text.split())
    return f"`{text if len(text) <= most else text[: most - 3] + '...'}`"


def verbatim(text: object) -> str:
    """`text` made safe for a check's message, which is a format string."""
    return str(text).replace("{", "{{").replace("}", "}}")
