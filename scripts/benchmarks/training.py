"""Training: a step, a whole run, and the input pipeline."""

import dataclasses
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import Flags, compare, measure
from yolo_rs.config import Config, as_flagfile, load_config
from yolo_rs.datasets import load_dataset
from yolo_rs.training.job import choose_kernels
from yolo_rs.training.job_plan import prepare


def step(config: Flags) -> None:
    """A whole update on a real batch, beside the same network of stock Keras layers in float32."""
    choose_kernels(config)

    from yolo_rs.backend import choose_precision, keras
    from yolo_rs.networks import build_network, layers
    from yolo_rs.pipeline.batches import batches
    from yolo_rs.training.step import TrainStep

    def as_stock(layer: keras.Layer) -> keras.Layer:
        if isinstance(layer, layers.Mish):
            return keras.layers.Activation("mish", name=layer.name)
        kind = keras.layers.BatchNormalization if type(layer) is layers.BatchNorm else type(layer)
        return kind.from_config(layer.get_config())

    dataset, precision = load_dataset(config), choose_precision(config.precision)
    images, targets = next(iter(batches(dataset.records, config)))
    plain = build_network(config, len(dataset.classes))
    stock = TrainStep(keras.models.clone_model(plain, clone_function=as_stock), config)
    ours = TrainStep(build_network(config, len(dataset.classes), precision), config)
    compare(
        {
            "stock Keras, float32": lambda: stock(images, targets, 1e-5),
            f"yolo_rs, {precision}": lambda: ours(images, targets, 1e-5),
        },
        rounds=5,
    )


def run(config: Flags) -> None:
    """The `train` command: its peak memory, and what its own summaries say."""
    own = {field.name: getattr(config, field.name) for field in dataclasses.fields(Config)}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run.flags").write_text(as_flagfile(Config(**own)))
        peak = measure("train", f"--config={folder}/run.flags", f"--workdir={folder}/run")[1]

        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        from tensorboard.util.tensor_util import make_ndarray

        events = EventAccumulator(f"{folder}/run/tensorboard", {"tensors": 0}).Reload()

        def series(tag: str) -> Any:
            return np.array([make_ndarray(event.tensor_proto) for event in events.Tensors(tag)])

        losses, memory = series("loss/total"), np.array_split(series("speed/memory_gb"), 5)
        print(f"peak memory        {peak:.1f} GB")
        print(
            "by fifths          "
            + ", ".join(f"{np.median(part):.2f}" for part in memory if len(part))
        )
        print(f"waiting for input  {series('speed/share_waiting_for_input').mean():.2%}")
        print(f"not training       {series('speed/share_not_training')[-1]:.1%}")
        print(f"images a second    {np.median(series('speed/images_per_second')):.1f}")
        print(f"loss               {losses[0]:.1f} at first, {losses[-1]:.1f} at last")


def pipeline(_: Flags) -> None:
    """Images for each second of CPU time, from the cache and from files, for each recipe."""
    from yolo_rs.pipeline.batches import batches

    for preset in ("rsod_dense", "nwpu_repdarknet", "rsod_fast"):
        job = prepare(load_config(preset, batch_size=8))
        rates = []
        for cache in (2048, 0):
            config = dataclasses.replace(job.config, cache_mb=cache)
            stream, seconds = iter(batches(job.samples[::10], config)), []
            for _round in range(4):  # The first fills the cache.
                began = time.process_time()
                for _batch in range(15):
                    next(stream)
                seconds.append(time.process_time() - began)
            rates.append(15 * 8 / statistics.median(seconds[1:]))
        print(f"{preset:<20}{rates[0]:>6.0f} cached{rates[1]:>6.0f} from files")
