"""One update of the weights, on one device or several."""

from yolo_rs import backend, recipes
from yolo_rs.backend import keras, tf
from yolo_rs.config import Config
from yolo_rs.errors import UserError
from yolo_rs.networks.build import to_input
from yolo_rs.recipes.assignment import Targets
from yolo_rs.training import memory
from yolo_rs.training.optimizers import make_optimizer

Figures = dict[str, tf.Tensor]
Batch = tuple[tf.Tensor, Targets]


def _rows(batch: Batch, part: tf.Tensor | int, size: int) -> Batch:
    rows = part * size + tf.range(size)
    return tf.nest.map_structure(lambda x: tf.gather(x, rows), batch)


class TrainStep:
    """Call it with this worker's part of a batch and a rate. It returns the loss and more.

    It uses the devices of the `tf.distribute` scope that it and the model are made in.
    """

    def __init__(
        self, model: keras.Model, config: Config, workers: int = 1, xla: bool | None = None
    ) -> None:
        self.model, self.config, self._strategy = model, config, tf.distribute.get_strategy()
        self._replicas = replicas = self._strategy.num_replicas_in_sync
        if config.batch_size % replicas:
            near = replicas * max(1, round(config.batch_size / replicas))
            raise UserError(
                f"A batch of {config.batch_size} does not divide among {replicas} devices: give "
                f"--batch_size={near}, or hide some with CUDA_VISIBLE_DEVICES."
            )
        self._local, self._share = replicas // workers, config.batch_size // replicas
        self.at_once = config.images_at_once(self._share)
        self.optimizer = make_optimizer(model, config)
        self._recipe = recipes.of(config)

        batch, size, slots = (
            config.batch_size // workers,
            config.train_size,
            self._recipe.candidates_per_box,
        )
        targets = Targets(
            boxes=tf.TensorSpec((batch, None, config.head.row_length)),
            classes=tf.TensorSpec((batch, None), tf.int32),
            slots=tf.TensorSpec((batch, None, slots), tf.int32),
            weights=tf.TensorSpec((batch, None, slots)),
        )
        images = tf.TensorSpec((batch, size, size, config.channels), tf.uint8)
        self._loss = backend.compiled(self._loss_and_gradient)
        on_xla = backend.WHOLE_GRAPH_XLA if xla is None else xla
        self._compute = backend.compiled(self._accumulated) if on_xla else self._accumulated
        # A GPU gains from fewer launches, but XLA cannot compile the exchange between devices.
        whole = on_xla and replicas == 1
        self._apply = backend.compiled(self._apply_all) if whole else self._apply_all
        self._update = tf.function(
            self._run, input_signature=[images, targets, tf.TensorSpec(())], autograph=False
        )

    def __call__(self, images: tf.Tensor, targets: Targets, rate: float) -> dict[str, float]:
        with memory.explained(self.config, self.at_once):
            return {k: float(v) for k, v in self._update(images, targets, float(rate)).items()}

    def _loss_and_gradient(self, raw: tf.Tensor, targets: Targets) -> tuple[Figures, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(raw)
            figures = recipes.figures(self._recipe, raw, targets)
        return figures, tape.gradient(figures["loss/total"], raw)

    def gradients(self, images: tf.Tensor, targets: Targets) -> tuple[Figures, list[tf.Tensor]]:
        """One device's share of them, times the loss scale."""
        with tf.GradientTape() as tape:
            outputs = self.model(to_input(images), training=True)
            raw = self._recipe.coder.flatten(outputs)
        figures, upstream = self._loss(raw, targets)
        upstream = self.optimizer.scale_loss(upstream / self._replicas)  # The optimiser sums them.
        return figures, tape.gradient(raw, self.model.trainable_variables, upstream)

    def _accumulated(self, batch: Batch) -> tuple[Figures, list[tf.Tensor]]:
        """The mean over the parts of a batch, which go through the network one at a time."""
        count, size = self._share // self.at_once, self.at_once
        if count == 1:
            return self.gradients(*batch)
        traced = tf.function(self.gradients, autograph=False)
        gradients = traced.get_concrete_function(*_rows(batch, 0, size))

        def add(i: tf.Tensor, sums: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            terms = tf.nest.flatten(gradients(*_rows(batch, i, size)))
            return i + 1, [old + new / count for old, new in zip(sums, terms, strict=True)]

        zeros = [tf.zeros(x.shape) for x in tf.nest.flatten(gradients.structured_outputs)]
        _, means = tf.while_loop(lambda i, _: i < count, add, (0, zeros), parallel_iterations=1)
        return tf.nest.pack_sequence_as(gradients.structured_outputs, means)

    def _apply_all(self, gradients: list[tf.Tensor]) -> tf.Tensor:
        """Returns their norm: with several devices, the mean of what each would have alone."""
        norm = tf.linalg.global_norm(gradients) / self.optimizer.scale_loss(1.0)
        if self._replicas > 1:
            norm = tf.distribute.get_replica_context().all_reduce("SUM", norm)
            # Keras looks for an overflow on one device alone. This way each sees any other's.
            gradients = [gradients[0] + 0 * norm, *gradients[1:]]
        self.optimizer.apply(gradients, self.model.trainable_variables)
        return norm

    def _on_replica(self, batch: Batch) -> Figures:
        figures, gradients = self._compute(batch)
        return figures | {"train/gradient_norm": self._apply(gradients)}

    def _run(self, images: tf.Tensor, targets: Targets, rate: tf.Tensor) -> Figures:
        self.optimizer.learning_rate = rate
        if self._replicas == 1:
            return self._on_replica((images, targets))
        parts = self._strategy.experimental_distribute_values_from_function(
            lambda at: _rows(
                (images, targets), at.replica_id_in_sync_group % self._local, self._share
            )
        )
        figures = self._strategy.run(self._on_replica, (parts,))
        return {name: self._strategy.reduce("MEAN", each, None) for name, each in figures.items()}
