"""Running out of memory, and the flags that would fit."""

import contextlib
from collections.abc import Iterator

from yolo_rs import backend, machine
from yolo_rs.backend import keras, tf
from yolo_rs.config import Config
from yolo_rs.errors import UserError
from yolo_rs.networks.blocks import convolutions

# A whole run peaks at about this many times what its layers must keep.
_OVERHEAD = 3


def _bytes_per_image(model: keras.Model, config: Config) -> int:
    """The least that the backward pass needs: what each trained block takes in and gives out."""
    size = config.train_size
    trained = [conv for conv in convolutions(model) if conv.trainable]
    shapes = keras.Model(model.input, [conv.output for conv in trained]).compute_output_shape(
        (1, size, size, config.channels)
    )
    values = sum(rows * columns * channels for _, rows, columns, channels in shapes)
    return 2 * values * (4 if model.compute_dtype == "float32" else 2)


def _too_much(config: Config, at_once: int, fitting: int, cause: str) -> UserError:
    if fitting >= 1:
        return UserError(
            f"{cause} with {at_once} images at a time: add --micro_batch={fitting}, which keeps "
            "the batch size. A stopped run goes on with it."
        )
    name = "crop_size" if config.crop_size else "image_size"
    return UserError(
        f"{cause} even with few images at a time: add --micro_batch=1 "
        f"--{name}={max(32, config.train_size // 64 * 32)} --width={config.width / 2:g}."
    )


def require(model: keras.Model, config: Config, at_once: int) -> None:
    """On a CPU, Linux kills a process that takes too much, so that has to be seen coming."""
    if backend.GPUS or not (available := machine.memory()):
        return
    each = _bytes_per_image(model, config)
    if each * at_once > available:
        cause = f"Training needs more than this machine's {available / 1e9:.0f} GB of memory"
        raise _too_much(config, at_once, int(available / (_OVERHEAD * each)), cause)


@contextlib.contextmanager
def explained(config: Config, at_once: int) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError):
        raise _too_much(config, at_once, at_once // 2, "Memory ran out") from None
