"""`ModelSpec`, the description of a model. Inference and exports read nothing else.

`Config.model_spec` resolves it from the flags, and a run or an export stores it as JSON.
"""

import dataclasses
from typing import Any, NamedTuple, TypeAlias

# Where detections are cut off if neither the user nor the model says.
DEFAULT_SCORE = 0.25

# What a model may have for each class, or else lacks.
_BY_CLASS = ("thresholds", "object_sizes", "longest_m")

Anchors: TypeAlias = tuple[tuple[float, float], ...]


class Part(NamedTuple):
    """A module of `networks/backbones` or `networks/necks`, and the arguments of its `build`."""

    name: str
    options: dict[str, Any] = {}


class Head(NamedTuple):
    """What the outputs mean. Everything by scale is listed finest first."""

    strides: tuple[int, ...]
    anchors: Anchors  # Widths and heights in input pixels, as many for each scale.
    scale_xy: tuple[float, ...]  # How many cells wide the range of a predicted centre is.
    softmax: bool = False  # Over the classes. Otherwise each has its own sigmoid.
    shape: str = "upright"  # A module of `networks/heads`.

    @property
    def row_length(self) -> int:
        """Numbers for one object: its upright box, and for the other shapes four corners."""
        return 4 if self.shape == "upright" else 12

    @property
    def anchors_per_scale(self) -> int:
        return len(self.anchors) // len(self.strides)


@dataclasses.dataclass(frozen=True)
class Imagery:
    """What a model knows of its training images. The defaults are for one that knows nothing."""

    scale: float | None = None  # Input pixels for one image pixel.
    whole_up_to: int = 8192  # Images up to this long are shrunk whole. 0 if all were chips.
    resolution: float | None = None  # Metres of ground in one input pixel.
    large_object: float | None = None  # Input pixels that hold nine in ten of the largest class.
    band_count: int = 0  # How many bands --bands chose from. 0 if it was not used.
    whole_from: int = 0  # Shorter images are not enlarged to the input, but shown at `scale`.
    finds_scale: bool = False  # It is for imagery of any scale, so --scale=auto is its default.

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if (value is not None or field.default is not None) and not 0 <= value < float("inf"):
                raise ValueError(f"{field.name} is {value}")


def channels_for(bands: tuple[Any, ...]) -> int:
    """How many the network's input has. A single band is shown to it as grey."""
    return len(bands) if len(bands) > 1 else 3


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    classes: tuple[str, ...]
    network: str  # Its name, for people.
    backbone: Part
    neck: Part
    head: Head
    image_size: int
    bands: tuple[int, ...]  # From 1. Without any: red, green and blue.
    stretch: str
    nms_iou: float
    imagery: Imagery = Imagery()
    # For each class, the score above which its count on the validation images came out right.
    thresholds: tuple[float, ...] = ()
    # For each class, in input pixels: the side of a square as large as a small and a large object.
    object_sizes: tuple[tuple[float, float], ...] = ()
    # For each class of a model that is for any imagery: how long a very large one is, in metres.
    longest_m: tuple[float, ...] = ()
    radius: str = ""  # Of a point model: how near a hit is, as --radius writes it.
    # The CRC-32 of files in the model's folder. A run's weights hold their own.
    checksums: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def channels(self) -> int:
        return channels_for(self.bands)

    def scores(self, given: float | None = None) -> tuple[float, ...]:
        """For each class, what a detection must score above: `given`, or else the model's own."""
        if given is None and self.thresholds:
            return self.thresholds
        return (DEFAULT_SCORE if given is None else given,) * len(self.classes)

    def with_classes(self, indices: list[int]) -> "ModelSpec":
        """As if it had only these."""
        by_class = {name: getattr(self, name) for name in ("classes", *_BY_CLASS)}
        kept: Any = {
            k: tuple(values[i] for i in indices) for k, values in by_class.items() if values
        }
        return dataclasses.replace(self, **kept)

    @property
    def takes_files(self) -> bool:
        """Whether a JPEG or PNG, as it is, holds what the network takes."""
        return not self.bands and self.stretch == "auto"

    @property
    def served_bands(self) -> int:
        """How many a request's array has. --bands may name one that the scenes called alpha."""
        return max([self.imagery.band_count or 3, *self.bands])

    def as_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name)._asdict() for name in ("backbone", "neck", "head")}
        return vars(self) | parts | {"imagery": vars(self.imagery)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "ModelSpec":
        """Other keys are ignored. A wrong value raises TypeError, ValueError or KeyError."""
        stored = dict.fromkeys(_BY_CLASS, ()) | {"radius": ""} | stored
        for name in _BY_CLASS:
            if len(stored[name]) not in (0, len(stored["classes"])):
                raise ValueError(f"`{name}` has not one for each class")
        fields = {field.name: stored[field.name] for field in dataclasses.fields(cls)}
        head = stored["head"] | {
            "strides": tuple(map(int, stored["head"]["strides"])),
            "anchors": tuple((float(w), float(h)) for w, h in stored["head"]["anchors"]),
            "scale_xy": tuple(map(float, stored["head"]["scale_xy"])),
        }
        if not all(isinstance(name, str) for name in stored["classes"] or [None]):
            raise TypeError("`classes` is no list of names")
        fields |= {name: Part(**stored[name]) for name in ("backbone", "neck")}
        fields |= {"head": Head(**head), "imagery": Imagery(**stored["imagery"])}
        fields |= {"classes": tuple(stored["classes"]), "bands": tuple(map(int, stored["bands"]))}
        fields |= {"image_size": int(stored["image_size"]), "nms_iou": float(stored["nms_iou"])}
        fields |= {name: tuple(map(float, stored[name])) for name in ("thresholds", "longest_m")}
        fields |= {"object_sizes": tuple((float(a), float(b)) for a, b in stored["object_sizes"])}
        return cls(**fields)
