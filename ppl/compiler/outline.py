"""What a model declares and which names each declaration uses, read from the graph IR alone."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from ppl.compiler.declarations import TYPES
from ppl.errors import ModelError
from ppl.ir import tree
from ppl.ir.order import components, find_cycle

_SHAPES = {
    "data": "`data x: type = default`",
    "param": "`param x: type = start`",
    "node": "`node x ~ distribution`, or `node x: type` for one with no distribution",
    "let": "`let x = expression`",
}


class Entry(NamedTuple):
    statement: tree.Declaration | tree.DomainStatement
    plates: tuple[tree.Binder, ...]

    @property
    def role(self) -> str:
        return self.statement.kind if isinstance(self.statement, tree.Declaration) else "domain"

    def heading(self) -> list[tree.Expr]:
        """The expressions that give its axes and its type."""
        statement = self.statement
        if isinstance(statement, tree.DomainStatement):
            return [statement.domain]
        own = statement.subscripts[len(self.plates) :]
        found = [*(binder.domain for binder in self.plates), *own]
        # A built-in type is meant even where a variable has its name.
        is_built_in = isinstance(statement.type, tree.Name) and statement.type.name in TYPES
        return found if statement.type is None or is_built_in else [*found, statement.type]

    def body(self) -> list[tree.Expr]:
        """A param's prior is left out: its value does not depend on it."""
        statement = self.statement
        if isinstance(statement, tree.DomainStatement):
            return []
        return [expr for expr in (statement.value, statement.law if statement.kind == "node" else None) if expr]


def _are_pieces(one: Entry, other: Entry) -> bool:
    """Whether two declarations look like parts of one array, as BUGS writes a series' start and its steps."""
    first, second = one.statement, other.statement
    if not (isinstance(first, tree.Declaration) and isinstance(second, tree.Declaration)):
        return False
    has_number = any(isinstance(at, tree.Literal) for at in (*first.subscripts, *second.subscripts))
    return has_number and len(first.subscripts) == len(second.subscripts) and one.plates != other.plates


class Outline:
    def __init__(self, statements: tuple[tree.Statement, ...]) -> None:
        self.statements = list(tree.flatten(statements))
        self.entries: dict[str, Entry] = {}
        for statement, plates in self.statements:
            if isinstance(statement, tree.Declaration | tree.DomainStatement):
                self._add(Entry(statement, plates))
            if plates and isinstance(statement, tree.DomainStatement | tree.Query):
                kind = "query" if isinstance(statement, tree.Query) else "domain"
                raise ModelError(f"a `{kind}` cannot be in a plate", statement.span, "move it out")
        self.ragged = self._ragged_domains()
        self.uses = {name: self._uses(entry) for name, entry in self.entries.items()}
        self._refuse_cycles()

    def _add(self, entry: Entry) -> None:
        statement, name = entry.statement, entry.statement.name
        if name.name in self.entries:
            first, cure = self.entries[name.name], "rename one"
            if _are_pieces(first, entry):
                cure = "declare all its elements in one plate, with `if first(t) then ... else ...`"
            message = f"`{name.name}` is declared twice"
            raise ModelError(message, name.span, f"the first is on line {first.statement.span.line}; {cure}")
        if isinstance(statement, tree.DomainStatement):
            if name.name in (*TYPES, "bool"):
                raise ModelError(f"`{name.name}` is a built-in type", name.span, "give this domain another name")
        elif not statement.table:
            has_value, has_law = statement.value is not None, statement.law is not None
            is_sound = {
                "data": not has_law,
                "param": True,
                "node": not has_value and (has_law or statement.type is not None),
                "let": has_value and not has_law,
            }
            if not is_sound[statement.kind]:
                message = f"this is not the form of a `{statement.kind}` statement"
                raise ModelError(message, statement.span, f"write {_SHAPES[statement.kind]}")
        self.entries[name.name] = entry

    def _ragged_domains(self) -> dict[str, tuple[tree.Binder, ...]]:
        """For each ragged domain, the binders down to the first plate that ranges over a row of it."""
        found: dict[str, tuple[tree.Binder, ...]] = {}
        for statement, plates in self.statements:
            binders = statement.binders if isinstance(statement, tree.Plate) else ()
            for at, binder in enumerate(binders):
                domain, around = binder.domain, (*plates, *binders[:at])
                name = tree.head(domain)
                is_row = isinstance(domain, tree.Subscript) and set(domain.indices) <= {plate.index for plate in around}
                if name and is_row and name.name not in self.entries:
                    found.setdefault(name.name, (*around, binder))
        return found

    def _uses(self, entry: Entry) -> list[str]:
        node = entry.statement
        if not isinstance(node, tree.Declaration) or not node.table or entry.plates or self.ragged:
            return self._names([*entry.heading(), *entry.body()])
        # Such a node's type is a name, or else has none in it.
        found = [node.type.name] if isinstance(node.type, tree.Name) and node.type.name not in TYPES else []
        return [name for name in (*found, *node.table.subjects) if name in self.entries]

    def _names(self, exprs: list[tree.Expr]) -> list[str]:
        found = [part.name for part in tree.walk(*exprs) if isinstance(part, tree.Name)]
        # A ragged domain needs whatever gives it its rows.
        if self.ragged:
            rows = (binder.domain for name in found for binder in self.ragged.get(name, ())[:-1])
            found += [part.name for part in tree.walk(*rows) if isinstance(part, tree.Name)]
        return [name for name in dict.fromkeys(found) if name in self.entries]

    def _same_element(self, name: str) -> list[str]:
        """The variables that each element of `name` surely needs the matching element of, or all of."""
        entry = self.entries[name]
        indices = tuple(binder.index for binder in entry.plates)
        found, pending = self._names(entry.heading()), entry.body()
        while pending:
            expr = pending.pop()
            other = self.entries.get(head.name) if (head := tree.head(expr)) else None
            if isinstance(expr, tree.Subscript) and head and other:
                is_matching = expr.indices == indices and other.plates == entry.plates
                found += [head.name] if is_matching or other.role in ("data", "param") else []
                pending += expr.indices
            elif isinstance(expr, tree.Name) and other:
                found.append(expr.name)
            elif indices and isinstance(expr, tree.Conditional | tree.Match):
                # Which branch an element takes may depend on its index.
                pending += expr.subjects if isinstance(expr, tree.Match) else [expr.condition]
            elif not (isinstance(expr, tree.Call) and expr.function.name == "size"):
                pending += tree.children(expr)
        return found

    def _refuse_cycles(self) -> None:
        for group in self.groups:
            if self.is_recursive(group):
                members = set(group)
                needs = {name: [other for other in self._same_element(name) if other in members] for name in group}
                uses = {name: [other for other in self.uses[name] if other in members] for name in group}
                fixed = [name for name in group if self.entries[name].role not in ("node", "let")]
                cycle = find_cycle(group, needs.__getitem__) or find_cycle(fixed, uses.__getitem__)
                if cycle:
                    raise cycle_error(cycle, self.entries[cycle[0]].statement.name)
                for name in group:
                    self._refuse_heading_in(members, name)

    def _refuse_heading_in(self, group: set[str], name: str) -> None:
        entry = self.entries[name]
        for other in self._names(entry.heading()):
            if other in group:
                message = f"the axes or the type of `{name}` depend on `{other}`, which depends on `{name}`"
                raise ModelError(message, entry.statement.name.span, "use a domain or an input for them")

    @cached_property
    def groups(self) -> list[list[str]]:
        """The names, each group after those that it uses. Those in a group use each other."""
        # Listed domains go first, since a bare label may be looked up in any of them.
        listed = [name for name, entry in self.entries.items() if entry.role == "domain" and not self.uses[name]]
        return components([*listed, *self.entries], self.uses.__getitem__)

    def is_recursive(self, group: list[str]) -> bool:
        return len(group) > 1 or group[0] in self.uses[group[0]]

    def recursive_lets(self, group: list[str]) -> set[str]:
        """Those that reach themselves through `let`s alone, and so cannot be worked out in place."""
        lets = [name for name in group if self.entries[name].role == "let"]
        cycles = components(lets, lambda name: [other for other in self.uses[name] if other in lets])
        return {name for cycle in cycles if self.is_recursive(cycle) for name in cycle}


def cycle_error(cycle: list[str], place: tree.Name) -> ModelError:
    path = " -> ".join(reversed(cycle))
    cure = "for a symmetric tie, use a `factor`"
    if len(cycle) == 2:
        cure = "an element may depend only on other elements, as in `x[t - 1]`"
    return ModelError(f"`{cycle[0]}` depends on itself: {path}", place.span, cure)
