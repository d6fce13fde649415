"""Learning a network from a table, and the tests and the distance that go with that."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ppl.errors import ModelError, within_limits
from ppl.garbage import without_collection
from ppl.ir import tree
from ppl.model import Model, parse
from ppl.structure.graph import Graph

if TYPE_CHECKING:
    from ppl.learning.structure.findings import Findings
    from ppl.learning.structure.independence import Outcome
    from ppl.structure.equivalence import Pattern

Given = str | Iterable[str] | None


class LearnedModel(Model):
    """A model, and what else the data said. Its text has the same as comments."""

    def __init__(self, statements: tuple[tree.Statement, ...], findings: Findings) -> None:
        from ppl.formats.notes import Notes

        names = (each.name.name for each in statements if isinstance(each, tree.Declaration))
        super().__init__(statements, {name: Notes() for name in names} | findings.comments())
        self.findings = findings
        # The edges that equally good graphs have the other way round.
        self.undetermined = findings.undetermined
        # Why each column that is no node is not, and whatever else the user should know.
        self.left_out, self.notes = findings.left_out, findings.notes
        # From Grow-Shrink.
        self.blankets = findings.blankets
        # With `bootstrap`: the share of samples that join each pair, and the share that direct it from the first.
        self.confidence, self.direction_confidence = findings.confidence, findings.direction_confidence

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.to_pgm(), self.findings)


def _restored(text: str, findings: Findings) -> LearnedModel:
    return LearnedModel(parse(text).compilations.statements, findings)


@within_limits
@without_collection()
def learn_structure(table: Any, method: str = "auto", **options: Any) -> LearnedModel:
    """A network for a table of independent cases, with fitted tables or linear-Gaussian nodes.

    `method` is auto, hill-climbing, tabu, pc, grow-shrink, chow-liu, tan or treewidth. Every one takes `required` and
    `forbidden` edges, `tiers`, `max_parents`, `weights`, `smoothing`, `bootstrap`, `seed` and `threads`, and the
    columns to `ignore` or to take as `discrete` or `continuous`.
    """
    from ppl.learning.structure.learning import learn

    return LearnedModel(*learn(table, method, options))


def g_test(table: Any, first: str, second: str, given: Given = None, weights: Any = None) -> Outcome:
    """Whether two discrete columns are independent `given` others, by the likelihood ratio."""
    return _test("g", table, first, second, given, weights)


def chi_square_test(table: Any, first: str, second: str, given: Given = None, weights: Any = None) -> Outcome:
    """Whether two discrete columns are independent `given` others, by Pearson's statistic."""
    return _test("chi-square", table, first, second, given, weights)


def fisher_z_test(table: Any, first: str, second: str, given: Given = None, weights: Any = None) -> Outcome:
    """Whether two continuous columns are independent `given` others, by their partial correlation."""
    return _test("fisher-z", table, first, second, given, weights)


@within_limits
def _test(test: str, table: Any, first: str, second: str, given: Given, weights: Any) -> Outcome:
    from ppl.learning.structure.independence import outcome_for

    return outcome_for(test, table, first, second, given, weights)


@within_limits
def structural_distance(first: Any, second: Any) -> int:
    """The structural Hamming distance between the CPDAGs of two models, graphs or lists of (parent, child) pairs."""
    from ppl.structure.equivalence import differences

    return len(differences(_pattern(first), _pattern(second)))


def _pattern(given: Any) -> Pattern[str]:
    from ppl.structure.equivalence import cpdag_of

    if isinstance(given, Model | Graph):
        return (given.graph if isinstance(given, Model) else given).pattern
    edges: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [None]
    if not all(isinstance(edge, tuple | list) and len(edge) == 2 for edge in edges):
        cure = "give a model, or a list of (parent, child) pairs"
        raise ModelError(f"this `{type(given).__name__}` is not a graph", help=cure)
    return cpdag_of((str(parent), str(child)) for parent, child in edges)
