"""The `%%pgm` cell magic."""

from __future__ import annotations

import re
import sys
from keyword import iskeyword
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand
from IPython.display import display

import ppl
from ppl.errors import visible, within_limits
from ppl.questions import queries
from ppl.questions.asking import Call
from ppl.results.marginal import Joint
from ppl.results.markup import as_html
from ppl.results.summary import MOST_ROWS, footer, joint_table
from ppl.storage.reports import Replies
from ppl.syntax.printer import print_query

_LINE = re.compile(r"\s*(?P<name>\w+(?=\s|$)(?!\s*=))?\s*(?P<arguments>.*)", re.DOTALL)
_USAGE = 'write `%%pgm [NAME] [data=..., seed=..., ...]`, such as `%%pgm coin data={"heads": 7}`'


def register(shell: Any) -> None:
    def pgm(line: str, cell: str) -> None:
        """Make the cell a model, draw it and answer its queries: %%pgm [NAME] [data=..., seed=..., ...]

        NAME is the Python variable that gets the model, by default `model`. The rest are arguments of `query`.
        """
        found = _LINE.fullmatch(line)
        assert found
        name = found["name"] or "model"
        try:
            arguments = compile(f"(lambda **given: given)({found['arguments']}\n)", "<%%pgm>", "eval")
        except SyntaxError:
            raise UsageError(_USAGE) from None
        if not name.isidentifier() or iskeyword(name) or not re.match(r"$|#|\*\*|\w+\s*=", found["arguments"]):
            raise UsageError(_USAGE)
        try:
            model = shell.user_ns[name] = ppl.parse(cell, "<cell>")
            display(model)
            _answer(model, eval(arguments, shell.user_ns))
        except ppl.Error as error:
            # The message says where the fault is in the cell, which no Python traceback does.
            lines = error.render().splitlines()
            vars(error)["_render_traceback_"] = lambda: lines
            raise

    # The line holds Python, in which IPython would otherwise fill in `{name}` and `$name`.
    shell.register_magic_function(no_var_expand(pgm), "cell")


@within_limits
def _answer(model: ppl.Model, arguments: dict[str, Any]) -> None:
    call = Call.of(arguments.pop("data", None), arguments)
    for query in model.compilations.plain.program.queries:
        title = print_query(query)
        try:
            reply = queries.answer(model.compilations, query, call, insist=False)
        except ppl.DataError as error:
            if call.data is not None:
                raise
            print(visible(f"{title} is not answered: {error.message}; pass `data=`"), file=sys.stderr)
            continue
        text, notes = visible(Replies({title: reply}).text(MOST_ROWS)), footer(reply.posterior)
        if isinstance(reply.value, float):
            page = as_html([], notes, text.partition("\n")[0])
        elif isinstance(reply.value, Joint):
            page = as_html([joint_table(reply.value)], notes, title)
        else:
            page = as_html(reply.posterior.summary().cells(MOST_ROWS), notes, title)
        display({"text/plain": text, "text/html": page}, raw=True)
