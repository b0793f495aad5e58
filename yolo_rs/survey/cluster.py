"""Hands blocks to the workers of a Dask scheduler."""

import dataclasses
import itertools
import logging
import tempfile
import threading
import time
import uuid
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import distributed

import yolo_rs
from yolo_rs import console, machine
from yolo_rs.config import Precision, ViewOptions
from yolo_rs.errors import BadFile, UserError
from yolo_rs.inference import loading
from yolo_rs.inference.detector import Detector
from yolo_rs.survey.plan import FEWEST_TILES, Block
from yolo_rs.survey.search import Outcome, search

CONNECT_SECONDS = 15
# The scheduler holds this many tasks for each thread, which keeps workers busy and its memory flat.
TASKS_PER_THREAD = 3

_loading = threading.Lock()
_loaded: dict[str, Detector] = {}  # On a worker: the model that it used last, by its key.


@dataclasses.dataclass(eq=False, repr=False)
class Model(distributed.WorkerPlugin):
    """Dask sends it once to each worker, and to any that join later."""

    key: str
    address: str  # Of a server, if there are no files.
    files: dict[str, bytes]
    precision: Precision
    viewing: ViewOptions
    version: str = yolo_rs.__version__

    def detector(self, threads: int) -> Detector:
        if self.version != yolo_rs.__version__:
            raise UserError(
                f"A worker has yolo_rs {yolo_rs.__version__}, and this machine {self.version}: "
                "install one version on all."
            )
        with _loading:
            if self.key not in _loaded:
                machine.use_at_most(threads)
                _loaded.clear()
                with tempfile.TemporaryDirectory() as folder:
                    for name, content in self.files.items():
                        Path(folder, name).parent.mkdir(exist_ok=True)
                        Path(folder, name).write_bytes(content)
                    model = folder if self.files else self.address
                    _loaded[self.key] = loading.load(model, self.precision, self.viewing)
            return _loaded[self.key]


@dataclasses.dataclass(eq=False, repr=False)  # Dask's logs would show an address with its token.
class _Task:
    plugin: str
    blocks: list[Block]
    floor: float


def search_blocks(task: _Task) -> list[Outcome]:
    worker = distributed.get_worker()
    model: Any = worker.plugins[task.plugin]
    return [*search(model.detector(worker.state.nthreads), task.blocks, task.floor)]


def _bundles(blocks: list[Block]) -> Iterator[list[Block]]:
    """Small images go several to a task."""
    bundle: list[Block] = []
    for block in blocks:
        bundle.append(block)
        if sum(each.tiles for each in bundle) >= FEWEST_TILES / 2:
            yield bundle
            bundle = []
    if bundle:
        yield bundle


def _outcomes(client: distributed.Client, tasks: Iterator[_Task]) -> Iterator[Outcome]:
    running, sent, asked_at, threads = (
        distributed.as_completed(loop=client.loop),
        dict[Any, _Task](),
        0.0,
        0,
    )
    while True:
        if time.monotonic() > asked_at + 5 or not asked_at:  # Workers come and go.
            threads, asked_at = sum(client.nthreads().values()), time.monotonic()
        for task in itertools.islice(tasks, max(0, TASKS_PER_THREAD * max(threads, 1) - len(sent))):
            running.add(future := client.submit(search_blocks, task, pure=False))
            sent[future] = task
        if not sent:
            return
        task = sent.pop(future := next(running))
        try:
            yield from future.result()
        except distributed.KilledWorker:
            cause = "each worker that took it up has died, perhaps for lack of memory"
            yield from ((block.key, BadFile(block.path, cause)) for block in task.blocks)


def on(
    address: str, model: Model, blocks: list[Block], floor: float
) -> Generator[Outcome, None, None]:
    """The blocks' outcomes, in any order. Dask gives a dead worker's blocks to another."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    name = f"yolo_rs-{uuid.uuid4().hex}"
    try:
        with distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False) as client:
            workers = console.counted(len(client.nthreads()), "worker")
            console.say(f"The scheduler has {workers}. Any that join will be used.")
            client.register_plugin(model, name)
            try:
                yield from _outcomes(client, (_Task(name, b, floor) for b in _bundles(blocks)))
            finally:
                if client.status == "running":
                    client.unregister_worker_plugin(name)
    except (OSError, distributed.CancelledError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(
            f"The scheduler at {address} does not answer ({cause}): start it, and run this again. "
            "Finished blocks are kept."
        ) from None
    except ModuleNotFoundError as error:
        raise UserError(f"A machine of the cluster lacks {error.name}: install it there.") from None
