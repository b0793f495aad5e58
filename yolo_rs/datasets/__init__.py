"""Data sets: reading each layout into one record, repairs, splits and anchors."""

from typing import TYPE_CHECKING

from yolo_rs.datasets.record import Dataset, Record

if TYPE_CHECKING:
    from yolo_rs.datasets.loading import load_dataset
else:

    def __getattr__(name: str) -> object:
        """Detection needs `Record` but no reader, and the readers are slow to import."""
        if name != "load_dataset":
            raise AttributeError(name)
        from yolo_rs.datasets.loading import load_dataset

        return load_dataset


__all__ = ["Dataset", "Record", "load_dataset"]
