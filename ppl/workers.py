"""Spreading work over an executor or a Dask cluster, whose workers keep what they have built between tasks.

A worker is sent a recipe of text and arrays, and compiles for itself. What it keeps is only ever a saving: any task can
be done by any worker that is sent the recipe again, so a lost worker costs time and nothing else.
"""

from __future__ import annotations

import os
import pickle
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple

from ppl import progress
from ppl.errors import Error, ModelError

Recipe = Callable[[], Any]
# A pool cannot be told which worker is to take a task, so it is asked this often before a shard moves.
_KNOCKS = 30
_MOST_JOBS, _ANYONE, _CONNECT_SECONDS = 4, "", 10
# On a worker: by job, and then by shard or by thread.
_kept: dict[str, dict[int, Any]] = {}
_building = threading.RLock()
_PROCESS = os.urandom(8).hex()


class _Task(NamedTuple):
    """`plan` says which shards each worker is to do. The shard -1 is a copy for whichever thread takes the task."""

    job: str
    plan: dict[str, list[int]]
    work: Callable[..., Any]
    arguments: tuple[Any, ...]
    recipe: bytes | None = None
    # What goes before the arguments, by shard.
    own: Mapping[int, Any] = {}
    is_dask: bool = False


def _do(packed: bytes) -> tuple[str, dict[int, Any]]:
    """Who did it, and the result for each shard that it had or could build."""
    task: _Task = pickle.loads(packed)
    name, found = f"{_PROCESS}-{os.getpid()}", {}
    if task.is_dask:
        from distributed import get_worker

        name = get_worker().address
    quiet = progress.listener.set(None)
    try:
        for shard in task.plan.get(name) or task.plan.get(_ANYONE) or ():
            key = shard if shard >= 0 else -threading.get_ident()
            held = _kept.get(task.job, {}).get(key)
            if held is None and task.recipe:
                held = _build(task.job, key, task.recipe)
            if held is not None:
                found[shard] = task.work(held, *([task.own[shard]] if task.own else ()), *task.arguments)
    finally:
        progress.listener.reset(quiet)
    return name, found


def _build(job: str, key: int, recipe: bytes) -> Any:
    with _building:
        held = _kept.setdefault(job, {})[key] = pickle.loads(recipe)()
        # A caller that was killed never says that its job is over.
        for old in list(_kept)[:-_MOST_JOBS]:
            _kept.pop(old, None)
    return held


def _forget(job: str) -> None:
    _kept.pop(job, None)


def _cancel(futures: Sequence[Any]) -> None:
    for future in futures:
        with suppress(Exception):
            future.cancel()


def _nothing(_: Any) -> None:
    return


def _packed(value: Any) -> bytes:
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise ModelError(f"the data or an option cannot be sent to a worker: {error}") from None


class Workers:
    """One face for a `concurrent.futures.Executor` and a Dask client."""

    def __init__(self, executor: Any) -> None:
        from concurrent.futures import Executor, ThreadPoolExecutor

        self.executor, self.is_dask = executor, hasattr(executor, "scheduler_info") and hasattr(executor, "submit")
        self.shares_memory = isinstance(executor, ThreadPoolExecutor)
        if not (self.is_dask or isinstance(executor, Executor)):
            raise ModelError(
                f"`executor` must be a `concurrent.futures.Executor` or a Dask client, not {executor!r}",
                help="for a scheduler's address, give `distributed.Client(address)`",
            )

    def places(self) -> list[str]:
        """One for each task that can run at once: a Dask worker's address, or else no name."""
        if not self.is_dask:
            return [_ANYONE] * (getattr(self.executor, "_max_workers", None) or os.cpu_count() or 1)
        with self._failures():
            threads = self.executor.nthreads()
        if not threads:
            raise Error("the Dask cluster has no workers", help="start some, or wait for them with `wait_for_workers`")
        return [name for turn in range(max(threads.values())) for name in sorted(threads) if turn < threads[name]]

    @cached_property
    def first_places(self) -> list[str]:
        return self.places()

    @property
    def count(self) -> int:
        return len(self.first_places)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (Error, MemoryError, RecursionError):
            raise
        except Exception as error:
            cure = "it must be open, with this version of ppl on every worker; only Dask replaces a worker that dies"
            raise Error(f"the executor failed: {type(error).__name__}: {error}", help=cure) from error

    def run(self, tasks: Sequence[tuple[_Task, str]]) -> Iterator[tuple[str, dict[int, Any]]]:
        """Each task, by preference at the place beside it. An error or Ctrl-C cancels whatever has not begun."""
        return self.results(self.submit(tasks))

    def submit(self, tasks: Sequence[tuple[_Task, str]]) -> list[Any]:
        with self._failures():
            return [self._submit(task, place) for task, place in tasks]

    def results(self, futures: Sequence[Any]) -> Iterator[tuple[str, dict[int, Any]]]:
        try:
            with self._failures():
                for future in futures:
                    yield future.result()
        except BaseException:
            _cancel(futures)
            raise

    def _submit(self, task: _Task, place: str) -> Any:
        packed = _packed(task._replace(is_dask=self.is_dask))
        if not self.is_dask:
            return self.executor.submit(_do, packed)
        where = {"workers": [place], "allow_other_workers": True} if place else {}
        # Dask warns of any large argument, but a recipe is sent only once.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return self.executor.submit(_do, packed, key=f"ppl-{os.urandom(12).hex()}", **where)

    def forget(self, job: str) -> None:
        with suppress(Exception):
            if self.is_dask:
                self.executor.run(_forget, job, on_error="ignore")
            for _ in range(0 if self.is_dask or self.shares_memory else 2 * self.count):
                self.executor.submit(_forget, job)
        _forget(job)


class _Job:
    def __init__(self, workers: Workers) -> None:
        self.workers, self._name = workers, os.urandom(12).hex()
        # The tasks that build ahead of need.
        self._begun: list[Any] = []

    def _begin(self, recipes: Sequence[tuple[int, bytes]]) -> None:
        """Threads would only take turns with the caller."""
        places = self.workers.first_places
        tasks = [
            (_Task(self._name, {_ANYONE: [shard]}, _nothing, (), recipe), places[at % len(places)])
            for at, (shard, recipe) in enumerate(recipes)
        ]
        self._begun = [] if self.workers.shares_memory else self.workers.submit(tasks)

    def _built(self) -> list[tuple[str, dict[int, Any]]]:
        begun, self._begun = self._begun, []
        return list(self.workers.results(begun))

    def close(self) -> None:
        _cancel(self._begun)
        self.workers.forget(self._name)


class Copies(_Job):
    """What one recipe builds, on every worker that needs it."""

    def __init__(self, workers: Workers, recipe: Recipe) -> None:
        super().__init__(workers)
        self._recipe, self._is_sent = _packed(recipe), False

    def begin(self) -> None:
        """The workers build while the caller goes on."""
        self._begin([(-1, self._recipe)] * self.workers.count)

    def map(self, work: Callable[[Any, Any], Any], items: Sequence[Any], activity: str | None = None) -> list[Any]:
        """`work(copy, item)` for each item, in order."""
        found, count = dict[int, Any](), self.workers.count
        self._is_sent |= bool(self._built())
        while waiting := [at for at in range(len(items)) if at not in found]:
            # The recipe goes with as many tasks as there are workers: at first, and after any has been without it.
            recipes = [] if self._is_sent else [self._recipe] * count
            # Dask cannot know how long a task is, and might give one worker two while another has none.
            places = self.workers.first_places if len(waiting) <= count else []
            tasks = [
                (_Task(self._name, {_ANYONE: [-1]}, work, (items[at],), recipe), place or _ANYONE)
                for at, recipe, place in zip(waiting, chain(recipes, repeat(None)), chain(places, repeat(None)))
            ]
            for at, (_, done) in zip(waiting, self.workers.run(tasks), strict=True):
                found |= {at: done[-1]} if done else {}
                if activity:
                    progress.report(activity, len(found) / len(items))
            self._is_sent = len(found) == len(items)
        return [found[at] for at in range(len(items))]


class Shards(_Job):
    """What each of several recipes builds, on one worker each."""

    def __init__(self, workers: Workers, recipes: Sequence[Recipe]) -> None:
        super().__init__(workers)
        self._recipes, self._homes = list(map(_packed, recipes)), dict[int, str]()

    def __len__(self) -> int:
        return len(self._recipes)

    def begin(self) -> None:
        """The workers build while the caller goes on."""
        self._begin(list(enumerate(self._recipes)))

    def each(self, work: Callable[..., Any], *arguments: Any, own: Mapping[int, Any] = {}) -> list[Any]:
        """`work(shard, *arguments)` for each shard, in order. It may be done twice, or on a shard built afresh.

        With `own` it is done for the shards there alone, and each one's value goes before the arguments.
        """
        workers, numbers, found = self.workers, own or range(len(self)), dict[int, Any]()
        is_pool = not (workers.is_dask or workers.shares_memory)
        self._homes |= {shard: name for name, done in self._built() for shard in done}

        def task(plan: dict[str, list[int]], recipe: bytes | None) -> _Task:
            values = {shard: own[shard] for shard in chain(*plan.values())} if own else {}
            return _Task(self._name, plan, work, arguments, recipe, values)

        def run(tasks: list[tuple[dict[str, list[int]], bytes | None, str]]) -> None:
            for name, done in workers.run([(task(plan, recipe), place) for plan, recipe, place in tasks]):
                found.update(done)
                self._homes |= dict.fromkeys(done, name)

        housed = [shard for shard in numbers if shard in self._homes]
        for knock in range(_KNOCKS if is_pool else 0):
            plan: dict[str, list[int]] = {}
            for shard in (shard for shard in housed if shard not in found):
                plan.setdefault(self._homes[shard], []).append(shard)
            if not plan:
                break
            # The workers that hold no shard take their turns too.
            run([(plan, None, _ANYONE)] * (len(plan) + bool(knock) * (workers.count - len({*self._homes.values()}))))
        if not is_pool:
            run([({_ANYONE: [shard]}, None, self._homes[shard]) for shard in housed])
        if missing := [shard for shard in numbers if shard not in found]:
            places = workers.places()
            run([({_ANYONE: [shard]}, self._recipes[shard], places[shard % len(places)]) for shard in missing])
        return [found[shard] for shard in numbers]


def even_slices(size: int, count: int) -> list[slice]:
    """Up to `count` of them, none empty."""
    count = min(size, count)
    return [slice(size * at // count, size * (at + 1) // count) for at in range(count)]


def workers_of(executor: Any) -> Workers | None:
    return executor if executor is None or isinstance(executor, Workers) else Workers(executor)


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at this address, if there is one."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise Error("`--scheduler` needs Dask", help="install the extra: pip install '.[dask]', in a clone") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach a Dask scheduler at `{address}`: {error}") from None
    with client:
        yield client
