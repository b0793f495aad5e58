"""Object detection in aerial and satellite images."""

from typing import TYPE_CHECKING

from yolo_rs.errors import UserError

if TYPE_CHECKING:
    from yolo_rs.config import Precision
    from yolo_rs.files import PathLike
    from yolo_rs.inference.detector import Detector

__version__ = "0.1.0"
__all__ = ["UserError", "load"]


def load(model: "PathLike | None" = None, precision: "Precision" = "auto") -> "Detector":
    """A detector for a run folder or an export. Call it with a path, an RGB array or a list."""
    from yolo_rs.inference import loading  # Keeps `import yolo_rs` and --help quick.

    return loading.load(model, precision)
