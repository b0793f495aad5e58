"""One update of the weights."""

import keras
import tensorflow as tf

from yolo_rs import backend
from yolo_rs.config import Config
from yolo_rs.networks import decoding
from yolo_rs.pipeline.assign import Targets, slots_per_box
from yolo_rs.training import losses
from yolo_rs.training.optimizers import make_optimizer

Figures = dict[str, tf.Tensor]


def passes(config: Config) -> int:
    """The fewest equal parts of a batch that each fit `micro_batch`."""
    size = config.batch_size
    return next(n for n in range(1, size + 1) if size % n == 0 and size // n <= config.micro_batch)


class TrainStep:
    """Call it with a batch and a rate. It returns the loss terms and other figures."""

    def __init__(self, model: keras.Model, config: Config) -> None:
        self.model, self.config = model, config
        self.optimizer = make_optimizer(model, config)

        batch, size, anchors = config.batch_size, config.train_size, slots_per_box(config)
        targets = Targets(
            boxes=tf.TensorSpec((batch, None, 4)),
            classes=tf.TensorSpec((batch, None), tf.int32),
            slots=tf.TensorSpec((batch, None, anchors), tf.int32),
            weights=tf.TensorSpec((batch, None, anchors)),
        )
        signature = [tf.TensorSpec((batch, size, size, 3), tf.uint8), targets, tf.TensorSpec(())]
        # On a CPU, oneDNN's convolutions beat XLA's, so only the small ops around them use it.
        self._loss = tf.function(self._loss_and_slope, jit_compile=True, autograph=False)
        self._apply = tf.function(self._apply_gradients, jit_compile=True, autograph=False)
        self._update = tf.function(
            self._run, input_signature=signature, jit_compile=bool(backend.GPUS), autograph=False
        )

    def __call__(self, images: tf.Tensor, targets: Targets, rate: float) -> dict[str, float]:
        return {name: float(value) for name, value in self._update(images, targets, rate).items()}

    def _loss_and_slope(self, raw: tf.Tensor, targets: Targets) -> tuple[Figures, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(raw)
            figures = losses.detection_loss(raw, targets, self.config)
            figures["loss/total"] = tf.add_n([figures[term] for term in losses.TERMS])
        return figures, tape.gradient(figures["loss/total"], raw)

    def _gradients(self, images: tf.Tensor, targets: Targets) -> tuple[Figures, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            outputs = self.model(decoding.to_input(images), training=True)
            raw = decoding.flatten(outputs, self.config)
        figures, slope = self._loss(raw, targets)
        slope = self.optimizer.scale_loss(slope)
        return figures, tape.gradient(raw, self.model.trainable_variables, slope)

    def _accumulated(self, images: tf.Tensor, targets: Targets) -> tuple[Figures, list[tf.Tensor]]:
        """The mean over the parts of a batch, which go through the network one at a time."""
        count = passes(self.config)
        if count == 1:
            return self._gradients(images, targets)
        size = self.config.batch_size // count

        def part(i: tf.Tensor) -> tuple[tf.Tensor, Targets]:
            rows = i * size + tf.range(size)
            return tf.nest.map_structure(lambda x: tf.gather(x, rows), (images, targets))

        gradients = tf.function(self._gradients, autograph=False).get_concrete_function(*part(0))

        def add(i: tf.Tensor, sums: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            terms = tf.nest.flatten(gradients(*part(i)))
            return i + 1, [old + new / count for old, new in zip(sums, terms, strict=True)]

        zeros = [tf.zeros(x.shape) for x in tf.nest.flatten(gradients.structured_outputs)]
        _, means = tf.while_loop(lambda i, _: i < count, add, (0, zeros), parallel_iterations=1)
        return tf.nest.pack_sequence_as(gradients.structured_outputs, means)

    def _run(self, images: tf.Tensor, targets: Targets, rate: tf.Tensor) -> Figures:
        figures, gradients = self._accumulated(images, targets)
        return figures | {"train/gradient_norm": self._apply(gradients, rate)}

    def _apply_gradients(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> tf.Tensor:
        """Returns their norm."""
        scale = self.optimizer.scale_loss(1.0)
        norm = tf.linalg.global_norm(gradients) / scale
        # Darknet's decay is part of the gradient. Keras's `weight_decay` bypasses the momentum.
        variables, decay = self.model.trainable_variables, self.config.weight_decay * scale
        gradients = [
            gradient + decay * variable if variable.name == "kernel" else gradient
            for gradient, variable in zip(gradients, variables, strict=True)
        ]
        self.optimizer.learning_rate = rate
        self.optimizer.apply(gradients, variables)
        return norm
