"""A model, and the verbs that it answers to."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppl import library
from ppl.arguments import as_path
from ppl.compiler.evidence import varies_continuously
from ppl.data.files import read_text
from ppl.errors import Error, ModelError, Source, did_you_mean, within_limits
from ppl.formats import files
from ppl.formats.notes import Notes
from ppl.garbage import without_collection
from ppl.ir import tree
from ppl.questions import queries, simulation
from ppl.questions.asking import Call, Compilations, Question
from ppl.questions.explanation import Explanation, explain
from ppl.questions.remote import question_for
from ppl.results.assignment import Assignment
from ppl.results.posterior import Posterior
from ppl.results.predictions import Predictions
from ppl.structure.graph import Graph
from ppl.syntax.parser import parse_model, parse_query
from ppl.syntax.printer import print_query

if TYPE_CHECKING:
    from ppl.learning.result import Fit
    from ppl.learning.scoring import Score
    from ppl.pictures.dot import Diagram
    from ppl.results.forecast import Forecast

Targets = str | Iterable[str] | None
# Graphviz takes seconds over more.
_MOST_DRAWN_UNASKED = 150


class Model:
    """Immutable. What one call compiles is reused by the next."""

    @within_limits
    def __init__(
        self, statements: tuple[tree.Statement, ...], notes: Mapping[str, Notes] | None = None, check: bool = True
    ) -> None:
        self._statements, self._loaded = statements, files.Loaded(statements, notes)
        for query in self.compilations.plain.program.queries if check else ():
            queries.check_query(query, self.compilations.plain)

    @cached_property
    def compilations(self) -> Compilations:
        return Compilations(self._statements)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._statements == other._statements

    def __hash__(self) -> int:
        return hash(self._statements)

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.to_pgm(),)

    def __repr__(self) -> str:
        return self.to_pgm()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """For notebooks: the plate diagram, or else the text and why there is no diagram."""
        if len(self.graph.nodes) > _MOST_DRAWN_UNASKED:
            return {"text/plain": f"a model of {len(self.graph.nodes):,} variables; `draw` and `to_pgm` show it"}
        try:
            return {"image/svg+xml": self.draw().svg}
        except Error as error:
            return {"text/plain": f"{self.to_pgm()}\n{error}"}

    @within_limits
    def to_pgm(self) -> str:
        """Text that parses back to an equal model. Of comments, it keeps only titles, positions and the like."""
        return files.printed(self._loaded)

    @within_limits
    def save(self, path: str | os.PathLike[str], data: Any = None) -> list[Path]:
        """In the format that the extension names. `data` gives inputs, sizes and evidence. Gives the files written."""
        return files.write(as_path(path, "save"), self._loaded, self.compilations, data)

    @property
    def queries(self) -> list[str]:
        """The model's own `query` statements."""
        return [print_query(query) for query in self.compilations.plain.program.queries]

    @cached_property
    def graph(self) -> Graph:
        return Graph.of(self.compilations)

    @within_limits
    def infer(
        self,
        data: Any = None,
        targets: Targets = None,
        do: Mapping[str, Any] | None = None,
        likelihood: Mapping[str, Any] | None = None,
        method: str = "auto",
        seed: int | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> Posterior:
        """The posterior given `data`, interventions and soft evidence."""
        shared = {"do": do, "likelihood": likelihood, "method": method, "seed": seed, "threads": threads}
        question = question_for(self.compilations, Call.of(data, shared | options, takes_executor=True))
        return question.infer(question.targets(targets))

    @within_limits
    def query(self, text: str, data: Any = None, **options: Any) -> Any:
        """A float for an event, and otherwise a distribution. The options are those of `infer`."""
        if not isinstance(text, str):
            raise ModelError('a query is text, such as "P(x | y = 1)"')
        return queries.answer(
            self.compilations, parse_query(text), Call.of(data, options, takes_executor=True), insist=True
        ).value

    @within_limits
    def map(self, data: Any = None, targets: Targets = None, **options: Any) -> Assignment:
        """The jointly most probable values of the unknowns; with `targets`, of those, summing over the rest."""
        question = Question(self.compilations, Call.of(data, options))
        return question.maximise(question.targets(targets))

    @within_limits
    def log_joint(self, values: Any = None, do: Mapping[str, Any] | None = None, ignore_unknown: bool = False) -> float:
        """`values` gives every node, and any inputs."""
        if isinstance(values, Mapping):
            # A case from `simulate` also has the continuous `let`s, which follow from the nodes.
            variables = self.compilations.plain.program.variables.values()
            spare = {let.name for let in variables if let.role == "let" and varies_continuously(let.value.term)}
            values = {name: value for name, value in values.items() if name not in spare}
        call = Call(values, do, ignore_unknown=ignore_unknown)
        return simulation.log_joint(Question(self.compilations, call, may_be_impossible=True).graph)

    @within_limits
    def simulate(
        self, data: Any = None, n: int = 1, seed: int | None = None, *, prior: bool = False, **options: Any
    ) -> dict[str, Any]:
        """`n` joint draws of every node and random `let`, given whatever `data` observes.

        With `prior`, the observations give only sizes and labels.
        """
        question = Question(self.compilations, Call.of(data, {"seed": seed, **options}), may_be_impossible=prior)
        return simulation.simulated(simulation.draw(simulation.forget_evidence(question) if prior else question, n))

    @within_limits
    def predict(self, table: Any, targets: Targets = None, **options: Any) -> Predictions:
        """A posterior for each row of a table of independent cases. The options are those of `infer`."""
        from ppl.questions.prediction import predict

        return predict(
            self.compilations, table, targets, Call.of(options.pop("data", None), options, takes_executor=True)
        )

    @within_limits
    def forecast(
        self,
        data: Any = None,
        steps: int | None = None,
        future: Any = None,
        targets: Targets = None,
        *,
        along: str | None = None,
        **options: Any,
    ) -> Forecast:
        """The next `steps` of each series. `future` is data for those steps alone. The options are those of `infer`."""
        from ppl.questions.forecasting import forecast

        return forecast(self.compilations, Call.of(data, options), steps, future, targets, along)

    @within_limits
    def fit(self, data: Any = None, seed: int | None = None, **options: Any) -> Fit:
        """The `param`s that make the data most probable, with the nodes that it leaves open summed out."""
        from ppl.learning.fitting import fit

        return fit(self.compilations, Call.of(data, {"seed": seed, **options}, takes_executor=True), self.rewritten)

    @within_limits
    def score(self, data: Any, **options: Any) -> Score:
        """The log likelihood of held-out data, such as a table of cases. What it leaves open is summed out."""
        from ppl.learning.scoring import score

        return score(self.compilations, Call.of(data, options))

    def rewritten(self, statements: tuple[tree.Statement, ...]) -> Model:
        """Other statements, with this model's titles and positions. They are compiled only once they are used."""
        return Model(statements, self._loaded.notes, check=False)

    @within_limits
    def draw(self, data: Any = None, kind: str = "plates", observed: Targets = None, **options: Any) -> Diagram:
        """A diagram of its `plates`, its `factors`, or its `network` with the marginals that `infer` finds.

        What `data` observes is shaded, as is whatever `observed` names.
        """
        from ppl.pictures.drawing import draw

        return draw(self.compilations, Call.of(data, options), kind, observed or ())

    @within_limits
    def explain(self, data: Any = None, targets: Targets = None, **options: Any) -> Explanation:
        """What `infer` would do with these arguments, and why."""
        question = Question(self.compilations, Call.of(data, options))
        return explain(question.graph, question.choice(question.targets(targets), ask_all=True))


@without_collection()
def parse(text: str, name: str = "<model>") -> Model:
    """A model from text in the language. `name` stands for its file in messages."""
    if not isinstance(text, str):
        raise ModelError(
            f"`parse` takes the text of a model, not a `{type(text).__name__}`", help="`load` takes a path"
        )
    return Model(parse_model(Source(name, text.removeprefix("\ufeff"))))


@within_limits
@without_collection()
def load(source: str | os.PathLike[str]) -> Model:
    """A model from a `.pgm`, BIF, XMLBIF, NET, XDSL or UAI file, or from the library by name."""
    path = as_path(source, "load")
    built_in = {} if os.path.isfile(path) else library.model_paths()
    if str(source) in built_in:
        return parse(read_text(built_in[str(source)], ModelError), f"{source}.pgm")
    if not os.path.exists(path):
        if "\n" in str(source) or " ~ " in str(source):
            raise ModelError("`load` takes a path or a library model's name", help="`parse` takes the text of a model")
        if not path.suffix:
            cure = did_you_mean(path.name, built_in, "`ppl models` lists the library")
            raise ModelError(f"there is no file or library model `{source}`", help=cure)
    return Model(*files.read(path, str(source)))
