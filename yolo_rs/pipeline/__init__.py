"""Training input: sampling, augmentation, and the tf.data pipeline that applies them."""

from yolo_rs import backend  # noqa: F401  (before Keras, to import it quietly)
