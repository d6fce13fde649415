"""Finding backends, and choosing among them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from ppl.backends.finite import startup_cost
from ppl.backends.protocol import Backend, Plan, Refusal, Request
from ppl.data.reuse import recent
from ppl.errors import Error, Intractable, ModelError, did_you_mean, listing, nearest
from ppl.factors.graph import FactorGraph

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "ppl.backends"
# Under `auto` these say how to run a method if it is chosen. Any other option asks for a method that has it.
RUN_OPTIONS = ("chains", "warmup", "draws", "max_sweeps", "max_memory", "checkpoint")
# No other method could save a noticeable time over a plan this cheap.
_NEGLIGIBLE_COST = 1e5
# Questions whose method is remembered.
_KEPT = 16


@cache
def _entry_points() -> Mapping[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {point.name: point for point in sorted(entry_points(group=GROUP), key=lambda point: point.name)}


def method_names() -> list[str]:
    return list(_entry_points())


@cache
def backend_named(name: str) -> Backend:
    points = _entry_points()
    if name not in points:
        raise ModelError(
            f"unknown method `{name}`", help=did_you_mean(name, points, f"the methods are auto, {listing(points)}")
        )
    try:
        backend = points[name].load()
    except Exception as error:
        raise Error(f"the backend `{name}` failed to load: {type(error).__name__}: {error}") from error
    if not isinstance(backend, Backend):
        raise Error(f"the entry point `{name}` is not an instance of `ppl.backends.protocol.Backend`")
    return backend


@cache
def _working_backends() -> list[tuple[str, Backend]]:
    """A broken plug-in fails only when it is asked for."""
    found = []
    for name in _entry_points():
        with suppress(Error):
            found.append((name, backend_named(name)))
    return found


def option_names(method: str) -> list[str]:
    backends = [backend for _, backend in _working_backends()] if method == "auto" else [backend_named(method)]
    return [name for backend in backends for name in backend.options]


class Choice(NamedTuple):
    """What each method that was asked said, and the one that is to run."""

    method: str | None
    replies: dict[str, Plan | Refusal]

    def plan(self) -> tuple[str, Plan]:
        reply = self.replies.get(self.method or "")
        if self.method and isinstance(reply, Plan):
            return self.method, reply
        refusals = {name: reply for name, reply in self.replies.items() if isinstance(reply, Refusal)}
        if len(refusals) == 1:
            ((name, refusal),) = refusals.items()
            raise Intractable(f"`{name}` does not apply: {refusal.reason}", refusal.span, "`explain` shows what does")
        raise Intractable(
            "no method applies" + "".join(f"\n  {name}: {reply.reason}" for name, reply in refusals.items())
        )


def choose(graph: FactorGraph, request: Request, method: str, ask_all: bool = False) -> Choice:
    if method != "auto":
        backend = backend_named(method)
        _require_known(request, backend.options, f"`{method}` has no option")
        return Choice(method, {method: _ask(backend, graph, request)})
    if request.options:
        _require_known(request, option_names(method), "there is no option")
    elif not (ask_all or graph.prior or startup_cost(graph, request)):
        return _as_last_time(graph, request)
    return _among_all(graph, request, ask_all)


def _as_last_time(graph: FactorGraph, request: Request) -> Choice:
    """Only the exact method that won is asked again, for as long as the data that decided it stays the same."""
    choices = []

    def winner() -> str | None:
        choices.append(choice := _among_all(graph, request))
        return choice.method if choice.method and backend_named(choice.method).exact else None

    asked = request.maximise, None if request.targets is None else tuple(target.name for target in request.targets)
    method = graph.store.remember(recent(graph.memo.setdefault("methods", {}), asked, dict, _KEPT), "winner", winner)
    if choices:
        return choices[0]
    reply = _ask(backend_named(method), graph, request) if method else None
    return Choice(method, {method: reply}) if method and isinstance(reply, Plan) else _among_all(graph, request)


def _among_all(graph: FactorGraph, request: Request, ask_all: bool = False) -> Choice:
    replies: dict[str, Plan | Refusal] = {}
    exact = [pair for pair in _working_backends() if pair[1].exact and pair[1].rank is not None]
    chosen, best = None, math.inf
    for least, name, backend in sorted((backend.least_cost(graph, request), name, backend) for name, backend in exact):
        could_win = best > max(least, _NEGLIGIBLE_COST)
        if not (could_win or ask_all):
            break
        reply = replies[name] = _ask(
            backend, graph, request if ask_all or not chosen else replace(request, ceiling=best)
        )
        if could_win and isinstance(reply, Plan) and reply.cost < best:
            chosen, best = name, reply.cost if least >= 0 else 0
    if len(replies) > 1:
        replies = dict(sorted(replies.items()))
    others = [] if chosen and not ask_all else [pair for pair in _working_backends() if pair[0] not in replies]
    for name, backend in sorted(others, key=lambda pair: pair[1].rank or 0):
        if backend.rank is None:
            replies |= {name: Refusal("it runs only when asked for by name")} if ask_all else {}
        elif ask_all or not chosen:
            replies[name] = _ask(backend, graph, replace(request, is_auto=True))
            chosen = chosen or (name if isinstance(replies[name], Plan) else None)
    return Choice(chosen, replies)


def _require_known(request: Request, known: Sequence[str], complaint: str) -> None:
    everyone = ("targets", "do", "likelihood", "method", "seed", "threads", "ignore_unknown")
    for option in request.options:
        if option not in known:
            names = dict.fromkeys([*everyone, *known])
            close = nearest(option, names, cutoff=0.7)
            cure = f"did you mean `{close}`?" if close else f"the options are {listing(names, 20)}"
            raise ModelError(f"{complaint} `{option}`", help=cure)


def _ask(backend: Backend, graph: FactorGraph, request: Request) -> Plan | Refusal:
    if request.maximise and not backend.maximises:
        return Refusal("it does not find most probable values")
    for option in request.options:
        if option not in backend.options and option not in RUN_OPTIONS:
            return Refusal(f"it has no option `{option}`")
    try:
        return backend.plan(graph, request)
    except Intractable as refusal:
        return Refusal(refusal.message, refusal.span)
