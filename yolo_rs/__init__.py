"""Object detection in aerial and satellite images."""

from typing import TYPE_CHECKING, Any

from yolo_rs.errors import UserError

if TYPE_CHECKING:
    from yolo_rs.config import Precision
    from yolo_rs.files import PathLike
    from yolo_rs.inference.detector import Detector

__version__ = "0.4.0"
__all__ = ["UserError", "load"]


def load(
    model: "PathLike | None" = None, precision: "Precision" = "auto", **viewing: Any
) -> "Detector":
    """A detector for a run, an export, a server's address, or by default the shipped model.

    Call it with a path, an RGB array or a list. The keywords are `detect`'s flags `scale`, `whole`,
    `overlap`, `bands`, `stretch` and `classes`.
    """
    from yolo_rs.config import view_options
    from yolo_rs.inference import loading  # Keeps `import yolo_rs` and --help quick.

    return loading.load(model, precision, view_options(**viewing))
