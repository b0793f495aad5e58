"""Data sets: reading each layout into one record, repairs, splits and anchors."""

from yolo_rs.datasets.loading import load_dataset
from yolo_rs.datasets.record import Dataset, Record

__all__ = ["Dataset", "Record", "load_dataset"]
