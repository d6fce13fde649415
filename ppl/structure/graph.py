"""The model as a graph of its variables, and its questions, whose code is imported when first needed."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ppl.compiler.outline import Outline
from ppl.errors import ModelError, within_limits
from ppl.ir import tree
from ppl.questions.asking import Compilations

if TYPE_CHECKING:
    from ppl.structure.equivalence import Pattern
    from ppl.structure.view import View

Names = str | Iterable[str]


class Independence(NamedTuple):
    """`variable` is independent of all the `others` together, `given` these."""

    variable: str
    others: list[str]
    given: list[str]

    def __str__(self) -> str:
        return f"{self.variable} ⊥ {', '.join(self.others)}" + f" | {', '.join(self.given)}" * bool(self.given)


class MoralGraph(NamedTuple):
    """Each undirected edge is listed once."""

    nodes: list[str]
    edges: list[tuple[str, str]]


class Graph:
    """The names of the nodes and `let`s, and the `(parent, child)` pairs among them.

    A question takes names, or elements such as `x[3]`. Its `data` gives sizes and subscripts, and observes nothing.
    """

    def __init__(self, compilations: Compilations, uses: dict[str, list[str]]) -> None:
        self._compilations, self._uses = compilations, uses
        self.nodes = list(uses)
        self.edges = [(parent, child) for child in uses for parent in uses[child] if parent in uses]

    @staticmethod
    def of(compilations: Compilations) -> Graph:
        outline = Outline(compilations.statements)
        names = (name for name, entry in outline.entries.items() if entry.role in ("node", "let"))
        return Graph(compilations, {name: outline.uses[name] for name in names})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and (self.nodes, self.edges) == (other.nodes, other.edges)

    def __repr__(self) -> str:
        return f"Graph(nodes={self.nodes}, edges={self.edges})"

    @cached_property
    def view(self) -> View:
        return self._view_of(None)

    def _view_of(self, data: Any, ignore_unknown: bool = False) -> View:
        from ppl.structure.view import View

        return View(self._compilations, self._uses, data, ignore_unknown)

    def _under(self, data: Any) -> View:
        return self.view if data is None else self._view_of(data)

    @within_limits
    def with_data(self, data: Any, ignore_unknown: bool = False) -> Graph:
        """The same graph, unrolled once for many questions."""
        bound = Graph(self._compilations, self._uses)
        bound.view = self._view_of(data, ignore_unknown)
        return bound

    @within_limits
    def d_separated(self, first: Names, second: Names, given: Names | None = None, data: Any = None) -> bool:
        """Whether the graph makes `first` independent of `second`, once the values of `given` are known."""
        from ppl.structure.independence import separated

        view = self._under(data)
        return separated(view, view.mentions(first), view.mentions(second), view.mentions(given, may_be_inputs=True))

    @within_limits
    def markov_blanket(self, names: Names, data: Any = None) -> set[str]:
        """Their parents, children and children's other parents, and whatever shares a factor with them."""
        return set(self._under(data).blanket(names))

    @within_limits
    def independencies(self, names: Names | None = None, data: Any = None) -> list[Independence]:
        """One for each variable, or each of `names`, that its parents or its blanket separate from anything."""
        from ppl.structure.independence import independencies

        view = self._under(data)
        return [Independence(*each) for each in independencies(view, None if names is None else view.mentions(names))]

    @within_limits
    def moral_graph(self, data: Any = None) -> MoralGraph:
        """Joins each variable to its parents, those to each other, and all that one factor reads."""
        from ppl.structure.cliques import moralised

        view = self._under(data)
        neighbours, name = moralised(view.finest.skeleton), view.every_name
        edges = [(name[a], name[b]) for a, others in neighbours.items() for b in sorted(others) if a < b]
        return MoralGraph(list(name.values()), edges)

    @within_limits
    def maximal_cliques(self, data: Any = None) -> list[list[str]]:
        """Of the moral graph as it stands, with no edge filled in."""
        from ppl.structure.cliques import maximal_cliques, moralised

        view = self._under(data)
        cliques, name = maximal_cliques(moralised(view.finest.skeleton)), view.every_name
        return [[name[vertex] for vertex in clique] for clique in cliques]

    @cached_property
    def pattern(self) -> Pattern[str]:
        """The CPDAG, in which a plate's variable is one node."""
        from ppl.structure.equivalence import cpdag_of

        if any(isinstance(each, tree.FactorStatement) for each, _ in tree.flatten(self._compilations.statements)):
            raise ModelError("only a directed model has a CPDAG, and this has a `factor`")
        return cpdag_of(self.edges)

    @within_limits
    def reversible_edges(self) -> list[tuple[str, str]]:
        """Those that run the other way in some graph with the same independencies."""
        return self.pattern.open_edges()

    @within_limits
    def factorisation(self) -> str:
        """The joint distribution as a formula."""
        from ppl.structure.formula import factorisation

        return factorisation(self._compilations.statements, self._compilations.plain.program)

    @within_limits
    def free_parameters(self, data: Any = None) -> int:
        """The free numbers in the `param`s, and in full tables for the finite nodes and factors that read none."""
        from ppl.structure.parameters import free_parameters

        return sum(free_parameters(self._under(data)).values())
