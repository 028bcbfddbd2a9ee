"""Numbered replicates on this machine's cores or on a Dask cluster, behind one `concurrent.futures` executor.

A job is a picklable callable that takes a replicate's number and seeds itself from it, so that where it runs does
not matter. It travels once to each worker.
"""

import hashlib
import logging
import math
import os
import pickle
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, wait
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from threading import RLock, Thread
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note, progress, silenced
from clinfit.support.options import Cluster
from clinfit.support.parallel import POLL_SECONDS, run_all, thread_count

if TYPE_CHECKING:
    from distributed import Client

Task = TypeVar("Task")
Answer = TypeVar("Answer")
RunApart = Callable[[Sequence[Task], Callable[[int, Answer], None]], None]

_MOST_TASKS = 500  # a task costs a scheduler about a millisecond, so more replicates than this go in batches
_CONNECT_SECONDS = 10
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")

_building = RLock()  # expression graphs are interned, so only one thread of a process may build them
_unpacked: dict[str, Callable[[int], Any]] = {}  # a worker's latest job, by its digest


@dataclass(frozen=True)
class Rebuilt(Generic[Answer]):
    """A job that holds machine code. It travels as `build(*inputs)`, so each worker compiles for its own CPU."""

    job: Callable[[int], Answer]
    build: Callable[..., Callable[[int], Answer]]
    inputs: tuple[Any, ...]

    def __call__(self, number: int) -> Answer:
        return self.job(number)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.build, self.inputs


@dataclass(frozen=True)
class Workers:
    """Where replicates run."""

    threads: int | None = None
    cluster: Cluster = None

    def run(
        self, title: str, job: Callable[[int], Answer], count: int, on_interrupt: Callable[[], None] = lambda: None
    ) -> list[Answer]:
        """The results of a job that releases the GIL, in order. On this machine, threads share it as it is."""
        with progress(title, count) as show:
            if self.cluster is None:
                return run_all(job, range(count), self.threads, show, on_interrupt)
            results: dict[int, Answer] = {}

            def keep(number: int, result: Answer) -> None:
                results[number] = result
                show(len(results))

            with _on_cluster(self.cluster, _Parcel.of(job, builds_graphs=False)) as (executor, parcel):
                _gather(executor, parcel, range(count), keep)
        return [results[number] for number in range(count)]

    def run_apart(
        self, job: Callable[[int], Answer], numbers: Sequence[int], keep: Callable[[int, Answer], None]
    ) -> None:
        """Run a job that builds graphs, and so needs a process to itself. `keep` gets each result as it arrives."""
        with self.apart(job, len(numbers)) as run:
            run(numbers, lambda position, result: keep(numbers[position], result))

    @contextmanager
    def apart(self, job: Callable[[Task], Answer], most: float = math.inf) -> Iterator[RunApart[Task, Answer]]:
        """Workers that stay for several rounds of such a job, with at most `most` tasks in each.

        It yields a function of the tasks, and of a `keep` that gets each one's position and its result.
        """
        processes = int(min(thread_count(self.threads), most))

        def here(tasks: Sequence[Task], keep: Callable[[int, Answer], None]) -> None:
            for position, task in enumerate(tasks):
                with silenced():
                    result = job(task)
                keep(position, result)

        if not processes or (self.cluster is None and processes == 1):
            yield here
            return
        packed = _Parcel.of(job, builds_graphs=True)
        with _on_processes(processes, packed) if self.cluster is None else _on_cluster(self.cluster, packed) as pair:
            yield partial(_gather, *pair)


@dataclass(frozen=True)
class _Parcel:
    content: bytes
    digest: str
    version: str
    builds_graphs: bool

    @classmethod
    def of(cls, job: Callable[[Any], Any], builds_graphs: bool) -> "_Parcel":
        content = pickle.dumps(job)
        return cls(content, hashlib.sha256(content).hexdigest(), version("clinfit"), builds_graphs)

    def job(self) -> Callable[[int], Any]:
        with _building:
            if self.digest not in _unpacked:
                if (here := version("clinfit")) != self.version:
                    raise ClinfitError(f"A worker has clinfit {here}, and this is {self.version}. Install one version.")
                _unpacked.clear()
                _unpacked[self.digest] = pickle.loads(self.content)
            return _unpacked[self.digest]


def run_batch(parcel: _Parcel, tasks: Sequence[Any]) -> list[Any]:
    """What a worker runs."""
    with silenced(), _building if parcel.builds_graphs else nullcontext():
        return list(map(parcel.job(), tasks))


def _gather(executor: Executor, parcel: Any, tasks: Sequence[Any], keep: Callable[[int, Any], None]) -> None:
    size = -(-len(tasks) // _MOST_TASKS) or 1
    starts = range(0, len(tasks), size)
    waiting = {executor.submit(run_batch, parcel, tasks[start : start + size]): start for start in starts}
    while waiting:
        for future in wait(waiting, timeout=POLL_SECONDS).done:
            for position, result in enumerate(future.result(), waiting.pop(future)):
                keep(position, result)


@contextmanager
def _on_processes(count: int, parcel: _Parcel) -> Iterator[tuple[Executor, Any]]:
    """Unlike the standard library's, loky's processes do not run the user's script again."""
    from loky import ProcessPoolExecutor

    executor = ProcessPoolExecutor(count, initializer=_serve, initargs=(os.getpid(),), env=_ONE_THREAD)
    try:
        yield executor, parcel
    except BrokenExecutor as error:
        raise ClinfitError("A worker process was killed, perhaps for want of memory. Try fewer --threads.") from error
    finally:
        executor.shutdown(kill_workers=True)


def _serve(parent: int) -> None:
    """A local process leaves Ctrl-C and notes to its parent, and does not outlive it if that is killed."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable(logging.WARNING)
    if os.name == "posix":  # on Windows, an orphan's parent id does not change
        Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def _on_cluster(cluster: Cluster, parcel: _Parcel) -> Iterator[tuple[Executor, Any]]:
    """Dask gives a dead worker's tasks to the others. The parcel is a task's result, so it is never lost with one."""
    with ExitStack() as stack:
        client = _connected(cluster, stack)
        from distributed import KilledWorker

        _note_idle_cores(list(client.nthreads().values()), parcel)
        executor = client.get_executor(pure=False)
        stack.callback(executor.shutdown, wait=False)
        try:
            yield executor, client.submit(_as_it_is, parcel, pure=False)
        except KilledWorker as error:
            raise ClinfitError("Several workers died on one task, perhaps for want of memory.") from error
        except CancelledError as error:
            raise ClinfitError("The cluster dropped the work. Is its scheduler still running?") from error


def _as_it_is(parcel: _Parcel) -> _Parcel:
    return parcel


def _connected(cluster: Cluster, stack: ExitStack) -> "Client":
    """A client that the caller gave stays open."""
    try:
        from distributed import Client
    except ImportError:
        raise ClinfitError("A cluster needs Dask: install clinfit with its extra, `clinfit[cluster]`.") from None
    if isinstance(cluster, Client):
        return cluster
    if not isinstance(cluster, str) or not cluster.strip():
        raise ClinfitError("cluster must be a Dask scheduler's address, such as tcp://HOST:8786, or a client.")
    log = logging.getLogger("distributed.client")  # it adds tracebacks to a lost scheduler, which we report ourselves
    log.addFilter(_has_no_traceback)
    stack.callback(log.removeFilter, _has_no_traceback)
    try:
        return stack.enter_context(Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False))
    except (OSError, ValueError) as error:
        raise ClinfitError(f"Cannot reach a Dask scheduler at {cluster}: {error}") from error


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


def _note_idle_cores(threads_by_worker: list[int], parcel: _Parcel) -> None:
    if not threads_by_worker:
        note("The cluster has no workers yet. Waiting for `dask worker`.")
    elif parcel.builds_graphs and max(threads_by_worker) > 1:
        note("This uses one core of each worker. To use all, start them with `--nworkers CORES --nthreads 1`.")
