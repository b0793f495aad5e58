"""The devices that a run trains on, through `tf.distribute`."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from yolo_rs import backend, console
from yolo_rs.backend import keras, tf
from yolo_rs.errors import UserError
from yolo_rs.geometry import Array
from yolo_rs.training.cluster import Role

_PEER_ERRORS = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnknownError,
)


class Devices:
    """Every GPU of every worker. With several workers, make it before TensorFlow computes."""

    def __init__(self, role: Role) -> None:
        self.role = role
        if role.workers > 1:
            console.say(f"Worker {role.rank} of {role.workers} is waiting for the others.")
            self.strategy = tf.distribute.MultiWorkerMirroredStrategy()
            return
        local = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        self.strategy = (
            tf.distribute.MirroredStrategy(local)
            if len(local) > 1
            else tf.distribute.get_strategy()
        )

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    def __str__(self) -> str:
        others = f" and {console.counted(self.role.workers - 1, 'more worker')}"
        return backend.device_name() + others * (self.role.workers > 1)

    def add(self, values: Sequence[float] | Array) -> Array:
        """The sum of every worker's values. All of them call this at the same point."""
        values = np.asarray(values, getattr(values, "dtype", np.float64))
        if self.role.workers == 1:
            return values
        local = self.replicas // self.role.workers
        shares = self.strategy.experimental_distribute_values_from_function(
            lambda at: tf.constant(values * (at.replica_id_in_sync_group % local == 0))
        )
        return self.strategy.reduce("SUM", shares, axis=None).numpy()

    def from_chief(self, values: Sequence[float] | Array) -> Array:
        values = np.asarray(values, getattr(values, "dtype", np.float64))
        return self.add(values if self.role.is_chief else np.zeros_like(values))

    def share(self, variables: list[keras.Variable]) -> None:
        """Gives every worker the chief's values, so that they need no common disk."""
        if self.role.workers > 1:
            flat = [np.ravel(variable.numpy()).astype(np.float32) for variable in variables]
            ends = np.cumsum([len(values) for values in flat])
            for variable, values in zip(
                variables, np.split(self.from_chief(np.concatenate(flat)), ends[:-1]), strict=True
            ):
                variable.assign(values.reshape(variable.shape).astype(variable.dtype))

    @contextlib.contextmanager
    def peer_errors(self) -> Iterator[None]:
        """For a run with several workers."""
        try:
            yield
        except _PEER_ERRORS:
            raise UserError(
                "Another worker has stopped: start the same command on all of them again, and the "
                "run goes on from its last checkpoint."
            ) from None
