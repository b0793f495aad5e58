"""Run in a process of its own: one update on two logical CPUs, beside the same on one."""

import dataclasses
import sys

import numpy as np
from helpers import TINY

from yolo_rs.backend import keras, tf

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

from yolo_rs.config import load_config  # noqa: E402
from yolo_rs.datasets import load_dataset  # noqa: E402
from yolo_rs.networks import build_network, weights  # noqa: E402
from yolo_rs.pipeline.batches import batches  # noqa: E402
from yolo_rs.training.cluster import Role  # noqa: E402
from yolo_rs.training.devices import Devices  # noqa: E402
from yolo_rs.training.step import TrainStep  # noqa: E402


def make(strategy, config, precision):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        return TrainStep(build_network(config, 2, precision), config)


def compare(config, batch, precision, tolerance):
    """Batch norm sees the same parts either way, as one device accumulates them."""
    results = []
    for strategy in (tf.distribute.get_strategy(), Devices(Role()).strategy):
        step = make(strategy, config, precision)
        start = weights.get_arrays(step.model)
        if precision == "float16":
            step.optimizer.dynamic_scale.assign(4.0)
        results.append((step(*batch, 0.01)["loss/total"], weights.get_arrays(step.model)))
    assert strategy.num_replicas_in_sync == 2
    (one_loss, one), (two_loss, two) = results
    np.testing.assert_allclose(two_loss, one_loss, rtol=1e-4)
    for name in (name for name in one if "moving" not in name):
        moved = np.abs(one[name] - start[name]).max()
        assert np.abs(two[name] - one[name]).max() <= tolerance * moved + 1e-7, name
    assert np.abs(two["stem/kernel"] - start["stem/kernel"]).max() > 1e-4
    return step


if __name__ == "__main__":
    config = load_config(**TINY | {"anchors": "10x10,30x30", "micro_batch": 2, "image_size": 64})
    batch = next(iter(batches(load_dataset(sys.argv[1]).records, config)))
    compare(config, batch, "float32", 0.01)
    step = compare(dataclasses.replace(config, micro_batch=4), batch, "float16", 0.05)

    # An overflow on the second device alone must make both skip the update.
    images, targets = batch
    heavy = targets._replace(
        weights=targets.weights * np.float32([1] * 4 + [1e30] * 4)[:, None, None]
    )
    before = step.model.get_layer("stem").kernel.numpy()
    step(images, heavy, 0.01)
    for copy in step.model.get_layer("stem").kernel.value.values:
        np.testing.assert_array_equal(copy, before)
    assert step.optimizer.dynamic_scale.numpy() == 2
