"""Runs a LiteRT export, without TensorFlow."""

import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

from ai_edge_litert.interpreter import Interpreter

from yolo_rs import console, machine
from yolo_rs.geometry import Array, nms
from yolo_rs.inference.runners import BATCH, Kept, Shapes


class _Instance:
    """An interpreter, which serves one image at a time."""

    def __init__(self, content: bytes, threads: int) -> None:
        with console.without_native_logs():
            self._interpreter = Interpreter(model_content=content, num_threads=threads)
            self._interpreter.allocate_tensors()
        self._input = self._interpreter.get_input_details()[0]["index"]
        outputs = self._interpreter.get_signature_runner().get_output_details()
        self._outputs = [outputs[name]["index"] for name in ("boxes", "scores")]
        *_, size, channels = self._interpreter.get_input_details()[0]["shape"].tolist()
        self.shapes = Shapes(size, channels, int(outputs["scores"]["shape"][-1]))

    def __call__(self, image: Array, score: float, iou: float) -> Kept:
        self._interpreter.set_tensor(self._input, image[None])
        self._interpreter.invoke()
        # Copies: LiteRT refuses to run while a view lives, and a profiler such as Dask's keeps one.
        boxes, scores = (self._interpreter.get_tensor(index)[0] for index in self._outputs)
        return nms.select(boxes, scores, score, iou)


class _Interpreters:
    """One image gets every core. A batch gives each core its own images, which is faster still."""

    def __init__(self, content: bytes, iou: float) -> None:
        self._content, self._iou, self._lock = content, iou, threading.Lock()
        self.alone = _Instance(content, machine.cores())
        self._workers = min(BATCH, machine.cores())
        self._pool: ThreadPoolExecutor | None = None
        self._free: queue.SimpleQueue[_Instance] = queue.SimpleQueue()

    def _run(self, image: Array, score: float) -> Kept:
        instance = self._free.get()
        try:
            return instance(image, score, self._iou)
        finally:
            self._free.put(instance)

    def __call__(self, images: Array, score: float) -> list[Kept]:
        with self._lock:
            if len(images) < max(2, self._workers) or self._workers == 1:
                return [self.alone(image, score, self._iou) for image in images]
            if not self._pool:
                for _ in range(self._workers):
                    self._free.put(_Instance(self._content, machine.cores() // self._workers))
                self._pool = ThreadPoolExecutor(self._workers)
        return list(self._pool.map(self._run, images, [score] * len(images)))


class LiteRTRunner:
    """It may be called from several threads, and in a process that was forked from its own."""

    def __init__(self, content: bytes, iou: float) -> None:
        self._content, self._iou = content, iou
        # A fork copies no threads. The parent's interpreters would wait for theirs for ever, even
        # to be deleted, so a child keeps them and makes its own.
        self._by_process = {os.getpid(): _Interpreters(content, iou)}
        self.shapes = self._by_process[os.getpid()].alone.shapes

    def __call__(self, images: Array, score: float) -> list[Kept]:
        if os.getpid() not in self._by_process:
            self._by_process[os.getpid()] = _Interpreters(self._content, self._iou)
        return self._by_process[os.getpid()](images, score)
