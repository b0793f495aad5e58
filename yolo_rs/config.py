"""The settings of a run, and the presets (absl flagfiles) that fill them."""

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from yolo_rs import options
from yolo_rs.architectures import HEADS_FOR_RECIPES, NETWORKS, SWITCHES, HeadForRecipe
from yolo_rs.errors import UserError, suggest
from yolo_rs.options import option
from yolo_rs.spec import Anchors, Head, Imagery, ModelSpec, Part, channels_for

# A wheel holds the presets inside the package; a checkout holds them beside it.
_PACKAGE = Path(__file__).parent
PRESETS = _PACKAGE / "flags" if (_PACKAGE / "flags").is_dir() else _PACKAGE.parent / "flags"
MAX_INCLUDE_DEPTH = 16
# Enlarged further, a scene has too little detail to hold what a model looks for.
MAX_SCALE = 8
# What --model and --init call the model in the package.
SHIPPED = "shipped"
# The stretch that --stretch=auto gives imagery of over 8 bits.
ROBUST = "robust"

Format = Literal[
    "auto", "yolo", "voc", "coco", "dota", "csv", "nwpu", "ucas", "labelme", "cvat", "visdrone",
    "vector",
]  # fmt: skip
Unlabelled = Literal["auto", "background", "skip"]
Shape = Literal["auto", "upright", "oriented", "point"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]


class Radius(NamedTuple):
    """How near a detected point must be to a labelled one."""

    length: float
    unit: str  # "m", or "px".

    @classmethod
    def parse(cls, text: str) -> "Radius":
        match = re.fullmatch(r"\s*(\d*\.?\d+)\s*(m|px)?\s*", text)
        if not (match and float(match[1])):
            raise UserError(f"--radius={text} is no distance: write 6m, or 10 for pixels.")
        return cls(float(match[1]), match[2] or "px")

    def __str__(self) -> str:
        return f"{self.length:g} {self.unit}"


@dataclasses.dataclass(frozen=True)
class DataConfig(options.Checked):
    """Which images and labels to read, and how to split them."""

    config: str = option("", "A preset's name (`describe` lists them) or the path of a flagfile.")
    data: options.Several = option("", "The data set's folder or index file. Repeat it for more.")
    dataset: str = option("", "Without --data, the folder to read under $YOLO_RS_DATA or data/.")
    format: Format = option("auto", "The layout of the labels.")
    unlabelled: Unlabelled = option(
        "auto", "What an image without labels is. `auto` is background where the layout says so."
    )
    classes: tuple[str, ...] = option((), "Keep only these classes and the images that hold them.")
    rename: tuple[str, ...] = option(
        (), "Renames and merges classes: airplane=aircraft,car=vehicle."
    )
    shape: Shape = option("auto", "What is learnt and scored. `auto` is what the labels are.")
    radius: str = option("", "How near a point must be to count: 6m, or 10 for pixels.")
    train_split: str = option("", "Which of the data set's own splits to train on.")
    val_split: str = option("", "Which of the data set's own splits to validate on.")
    resplit: float | None = option(None, "Split afresh, with this share for training.", 0.01, 0.99)
    train_share: float = option(0.8, "Share for training if the data has no split.", 0.01, 0.99)
    seed: int = option(0, "Seeds the split, anchors, weights and augmentation.", 0, 2**31 - 1)
    image_size: int = option(416, "Side of the network's input, a multiple of 32.", 32, 4096)
    object_size: int = option(
        0, "If above 0, choose --image_size to show small objects so large.", 0
    )
    scale: float | None = option(
        None, "Train on chips, with this many input pixels for one image pixel.", 0.002, MAX_SCALE
    )
    whole: bool = option(False, "Shrink each image whole to the input, however large it is.")
    label_field: str = option("", "The field of vector labels that names the class.")
    aoi: str = option("", "A vector file. Only the ground inside its polygons is used.")
    bands: tuple[str, ...] = option((), "The bands to use, in order, from 1. By default all.")
    stretch: str = option(
        "auto", "What becomes 0 and 255: robust, percentiles (2%,98%) or values (0,2047)."
    )
    workdir: str = option("", "The run folder. By default runs/ and the preset's name.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_imagery(self.bands, self.stretch, self.scale, self.whole)
        if self.radius:
            Radius.parse(self.radius)
        for item in self.rename:
            if not re.fullmatch(r"\s*\S.*=\s*\S.*", item):
                raise UserError(f"--rename has {item}, which is no pair: write old=new,old=new.")

    @property
    def channels(self) -> int:
        return channels_for(self.bands)

    @property
    def name(self) -> str:
        """The preset's name."""
        return Path(self.config).stem or "run"

    @property
    def run_folder(self) -> Path:
        return Path(self.workdir).expanduser() if self.workdir else Path("runs", self.name)


@dataclasses.dataclass(frozen=True)
class Config(DataConfig):
    """Everything that defines a run."""

    # The network.
    network: str = option(
        "yolov3", "The stock network that the flags below alter.", choices=NETWORKS
    )
    width: float = option(1.0, "Scales every channel count.", 0.01, 2)
    dense1: bool = option(False, "yolov3: a dense block in the stride-8 stage.")
    dense2: bool = option(False, "yolov3: a dense block in the stride-16 stage.")
    fourth_scale: bool = option(False, "yolov3: also detect at stride 4.")
    residual_heads: bool = option(False, "yolov3: three residual units before each output.")
    rep: bool = option(False, "yolov4: RepDarkNet's three-branch stages.")
    cross_layer: bool = option(False, "yolov4: the finest head at stride 4 in place of 8.")
    fusion: bool = option(False, "yolov4 with --cross_layer: fuse the first stage into that head.")
    anchors: str = option("auto", "Input pixels, finest scale first (21x24,25x31,...), or auto.")
    init: str = option("", "Start from a run, a Darknet .weights file, or `shipped`.")
    pretrained: str = option("", "A pretrained backbone's weights: a hub name or a folder.")
    unfreeze: bool = option(
        False, "Also train a pretrained backbone's frozen layers. It is slower."
    )

    # The loss.
    loss: Literal["squared", "yolov3", "ciou", "giou", "quality"] = option(
        "squared",
        "The loss with its assignment: the first paper's, YOLOv3's, YOLOv4's two, or the fast "
        "recipe's, which also has one anchor a scale and lets a centre leave its cell.",
    )
    ignore_iou: float = option(
        0.5, "Above this IoU with a box, a prediction is not background.", 0, 1
    )
    box_gain: float = option(1.5, "With --loss=quality: scales the box term.", 0)
    assign_iou: float = option(1.0, "Also assign every anchor above this shape IoU.", 0, 1)

    # The optimiser and its schedule.
    steps: int | None = option(None, "Fit the schedule into this many updates.", 1)
    minutes: float | None = option(None, "Fit the whole command into this wall time.", 0.01)
    schedule_steps: int = option(50_000, "Updates in the full schedule.", 1)
    steps_per_class: int = option(0, "If above 0, the full schedule is this times the classes.", 0)
    batch_size: int = option(8, "Images in one update.", 1, 4096)
    micro_batch: int = option(8, "Most images in one pass; larger batches are accumulated.", 1)
    optimizer: Literal["sgd", "adam"] = option("sgd", "SGD has momentum.")
    learning_rate: float = option(1e-3, "The rate after warm-up.", 1e-12)
    warmup_steps: int = option(1000, "Updates of warm-up in the full schedule.", 0)
    warmup_power: float = option(1.0, "Warm-up follows (step / warmup_steps) to this power.", 0)
    drops: tuple[str, ...] = option(
        ("0.6", "0.8"), "Shares of the run where the rate drops tenfold."
    )
    linear_decay: bool = option(False, "Also let the rate fall linearly to 0.")
    momentum: float = option(0.9, "SGD's momentum.", 0, 0.999)
    weight_decay: float = option(5e-4, "Darknet's decay: coupled L2 on kernels.", 0)
    clip_norm: float = option(10.0, "Each gradient tensor is clipped to this norm.", 1e-6)

    # Augmentation.
    crop_size: int = option(0, "If above 0, train on crops of this side around objects.", 0)
    shift: float = option(0.0, "With crops: one may leave the image by this share of it.", 0, 0.9)
    balance: float = option(0.0, "With crops: at 1 all classes are drawn equally often.", 0, 1)
    flips: Literal["all", "horizontal", "none"] = option(
        "all", "`all` is every flip and quarter turn."
    )
    zoom: float = option(1.25, "Scale by up to this factor, either way.", 1, 4)
    jitter: float = option(0.0, "Move each edge of the crop by up to this share.", 0, 0.45)
    mosaic: float = option(0.0, "Share of images that are mosaics of four.", 0, 1)
    hue: float = option(0.02, "Turn hue by up to this share of the circle.", 0, 0.5)
    saturation: float = option(1.3, "Scale saturation by up to this factor, either way.", 1, 10)
    exposure: float = option(1.3, "Scale brightness by up to this factor, either way.", 1, 10)
    sensor: float = option(0.0, "Vary sharpness, haze and white balance. 1 is usual.", 0, 1.5)

    # Detection.
    nms_iou: float = option(0.6, "NMS drops a box that overlaps a better one by more.", 0, 1)

    # The machine.
    precision: Precision = option("auto", "`auto` is mixed precision where the hardware has it.")
    cache_mb: int = option(2048, "Most memory for decoded training images.", 0)
    checkpoint_steps: int = option(1000, "Most updates between two checkpoints.", 1)
    checkpoint_minutes: float = option(5.0, "Most time between two checkpoints.", 0)
    litert: bool = option(False, "Leave a LiteRT model in the run, which detection then uses.")

    # No flag: each setting that the user gave, with the value that our preset has for it.
    overridden: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, size in (("image_size", self.image_size), ("crop_size", self.crop_size)):
            if size % 32:
                near = max(32, round(size / 32) * 32)
                raise UserError(f"--{name}={size} is no multiple of 32: try {near}.")
        if self.steps and self.minutes:
            raise UserError("--steps and --minutes both set the run's length: give one.")
        for name, network in SWITCHES.items():
            if getattr(self, name) and self.network != network:
                raise UserError(f"--{name} alters only --network={network}: add --no{name}.")
        if self.fusion and not self.cross_layer:
            raise UserError("--fusion feeds the stride-4 head: add --cross_layer or --nofusion.")
        if not all(re.fullmatch(r"0?\.\d+", drop) for drop in self.drops):
            raise UserError("--drops takes shares of the run below 1, such as --drops=0.6,0.8.")
        anchors, scales = len(self.head.anchors), len(self.head.strides)
        if anchors % scales:
            raise UserError(
                f"{anchors} anchors do not divide among {scales} scales: give {3 * scales} of "
                "them, or --anchors=auto."
            )

    @property
    def head(self) -> Head:
        """With --anchors=auto, the anchors are placeholders until training has chosen them."""
        network, recipe = NETWORKS[self.network], HEADS_FOR_RECIPES.get(self.loss, HeadForRecipe())
        altered = (strides for flag, strides in network.stride_flags.items() if getattr(self, flag))
        strides = next(altered, network.strides)
        count = (recipe.anchors_per_scale or network.anchors_per_scale) * len(strides)
        anchors = ((1.0, 1.0),) * count if self.anchors == "auto" else parse_anchors(self.anchors)
        scale_xy = (recipe.scale_xy,) * len(strides) if recipe.scale_xy else network.scale_xy
        shape = "upright" if self.shape == "auto" else self.shape
        return Head(strides, anchors, scale_xy or (1.0,) * len(strides), network.softmax, shape)

    def model_spec(self, classes: tuple[str, ...], imagery: Imagery | None = None) -> ModelSpec:
        """The model that these flags describe."""

        def given(part: Part, flags: tuple[str, ...]) -> Part:
            return Part(part.name, part.options | {flag: getattr(self, flag) for flag in flags})

        network = NETWORKS[self.network]
        backbone, neck = (
            given(network.backbone, network.backbone_flags),
            given(network.neck, network.neck_flags),
        )
        return ModelSpec(
            classes, self.network, backbone, neck, self.head, self.image_size,
            tuple(map(int, self.bands)), self.stretch, self.nms_iou, imagery or Imagery(),
            radius=self.radius,
        )  # fmt: skip

    @property
    def train_size(self) -> int:
        """The side of what the network sees in training."""
        return min(self.crop_size or self.image_size, self.image_size)

    def images_at_once(self, share: int) -> int:
        """The largest equal part of a device's share of the batch that fits `micro_batch`."""
        return max(size for size in range(1, min(share, self.micro_batch) + 1) if share % size == 0)

    def full_steps(self, num_classes: int) -> int:
        """The length of the schedule before --steps or --minutes changes it."""
        return self.steps_per_class * num_classes or self.schedule_steps


@dataclasses.dataclass(frozen=True)
class ViewOptions(options.Checked):
    """The flags of detection that override what a model has stored."""

    scale: options.NumberOrAuto = option(
        None,
        "Detect in tiles, with this many input pixels for one image pixel. `auto` finds a scale "
        "for each class from a sample of the imagery, and is the shipped model's default.",
        0.002,
        MAX_SCALE,
    )
    whole: bool = option(False, "Shrink each image whole to the input, however large it is.")
    overlap: float | None = option(
        None, "The share of a tile that its neighbour also sees.", 0.05, 0.75
    )
    bands: tuple[str, ...] = option((), "The image's bands that the model is to see, from 1.")
    stretch: str = option("", "Percentiles (2%,98%), values (0,2047), robust or auto.")
    classes: tuple[str, ...] = option((), "Find only these of the model's classes.")

    @property
    def fixed_scale(self) -> float | None:
        return None if self.scale == "auto" else self.scale

    def __post_init__(self) -> None:
        super().__post_init__()
        check_imagery(self.bands, self.stretch, self.scale, self.whole)


def view_options(**keywords: Any) -> ViewOptions:
    """From Python's keywords, where a list may also be written as the flag is."""
    lists: dict[str, Any] = {
        name: keywords[name] for name in ("bands", "classes") if name in keywords
    }
    return ViewOptions(**keywords | _as_flags(lists))


def parse_anchors(text: str) -> Anchors:
    """Reads `21x24,25x31`, or `21,24, 25,31` as Darknet writes it."""
    try:
        numbers = [float(part) for part in re.split(r"[x×,\s]+", text.strip(" ,"))]
    except ValueError:
        numbers = []
    if not numbers or len(numbers) % 2 or not all(0 < number < 1e5 for number in numbers):
        raise UserError(f"--anchors={text} is not pairs of sizes: write 21x24,25x31,... or auto.")
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


def parse_stretch(text: str) -> tuple[float, float, bool]:
    """The two ends of `2%,98%` or `0,2047`, and whether they are percentiles."""
    if match := re.fullmatch(r"(-?\d*\.?\d+)(%?),(-?\d*\.?\d+)\2", text.replace(" ", "")):
        low, high = float(match[1]), float(match[3])
        if low < high and (not match[2] or (low >= 0 and high <= 100)):
            return low, high, bool(match[2])
    raise UserError(
        f"--stretch={text} is not a low and a high end: write 2%,98%, 0,2047, robust or auto."
    )


def check_imagery(bands: tuple[Any, ...], stretch: str, scale: object, whole: bool) -> None:
    """The flags that training and detection share."""
    if not all(str(band).isdecimal() and int(band) for band in bands):
        raise UserError("--bands takes band numbers from 1, such as --bands=3,2,1.")
    if stretch not in ("", "auto", ROBUST):
        parse_stretch(stretch)
    if scale and whole:
        raise UserError("--scale and --whole both say how to show an image: give one.")


def format_anchors(anchors: Any) -> str:
    return ",".join(f"{width:g}x{height:g}" for width, height in anchors)


def presets() -> dict[str, str]:
    """Each preset's name and the comment on its first line."""
    return {
        path.stem: path.read_text(encoding="utf-8").splitlines()[0].lstrip("# ")
        for path in sorted(PRESETS.glob("*.flags"))
    }


def _find_flagfile(name: str, folder: Path) -> Path:
    for path in (folder / name, PRESETS / name, PRESETS / f"{name}.flags"):
        if path.is_file():
            return path
    raise UserError(
        f"No preset or flagfile is named {name}.{suggest(name, presets())} "
        "`python -m yolo_rs.describe` lists the presets."
    )


def _override(settings: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Later settings win, also over an earlier setting of the same thing in another way."""
    earlier = dict(settings)
    for one, other in (
        ("steps", "minutes"),
        ("minutes", "steps"),
        ("schedule_steps", "steps_per_class"),
        ("image_size", "object_size"),
        ("train_split", "resplit"),
        ("val_split", "resplit"),
    ):
        if later.get(one):
            earlier.pop(other, None)
    return earlier | later


def _read_flagfile(path: Path, depth: int = 0) -> Iterator[tuple[bool, dict[str, Any]]]:
    """The setting of each line, and whether the line is in one of our presets."""
    if depth > MAX_INCLUDE_DEPTH:
        raise UserError(f"{path} is included over {MAX_INCLUDE_DEPTH} deep: remove the circle.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    sources: list[str] = []
    is_ours = path.resolve().is_relative_to(PRESETS.resolve())
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith(("#", "//")):
            continue
        # absl would resolve an include from the working directory, not from this file.
        if line.startswith("--flagfile="):
            included = _find_flagfile(line.partition("=")[2], path.parent)
            yield from _read_flagfile(included, depth + 1)
            continue
        try:
            setting, stray = options.parse(Config, [line])
        except UserError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
        if stray:
            raise UserError(f"{path}, line {number}: write one --name=value on each line.")
        if "data" in setting:  # Those of one file add up.
            setting["data"] = options.one_or_several(sources := [*sources, setting["data"]])
        yield is_ours, setting


def _as_flags(settings: dict[str, Any]) -> dict[str, Any]:
    """Python's keywords, in the types that the flags have."""
    known, settings = [field.name for field in options.flags_of(Config)], dict(settings)
    for name, value in settings.items():
        if name not in known:
            raise UserError(f"Unknown setting {name}.{suggest(name, known)}")
        if name == "data":
            settings[name] = options.one_or_several(value)
        elif name == "rename" and isinstance(value, dict):
            settings[name] = tuple(map("=".join, value.items()))
        elif name == "radius":
            settings[name] = str(value)
        elif isinstance(value, os.PathLike):
            settings[name] = os.fspath(value)
        elif name in ("classes", "drops", "bands", "rename"):
            settings[name] = tuple(value.split(",") if isinstance(value, str) else map(str, value))
    return settings


def load_config(config: str | os.PathLike[str] = "", **settings: Any) -> Config:
    """The settings of a preset or flagfile, with keyword arguments over them."""
    name, settings = os.fspath(config), _as_flags(settings)
    lines = [*_read_flagfile(_find_flagfile(name, Path()))] if name else []
    inits = [line["init"] for _, line in (*lines, (False, settings)) if "init" in line]
    if inits[-1:] == [SHIPPED]:
        lines += _read_flagfile(PRESETS / "parts/shipped_network.flags")
    preset: dict[str, Any] = {}
    final: dict[str, Any] = {}
    given: set[str] = set()
    for is_ours, line in (*lines, (False, settings)):
        final = _override(final, line)
        preset = _override(preset, line) if is_ours else preset
        given = given - line.keys() if is_ours else given | line.keys()
    overridden = {key: preset.get(key, getattr(Config, key)) for key in sorted(given)}
    return Config(config=name, overridden=overridden, **final)


def with_settings(config: Config, **settings: Any) -> Config:
    """As if the user had also given these."""
    settings = _as_flags(settings)
    overridden = {name: getattr(config, name) for name in settings} | config.overridden
    return Config(**_override(vars(config) | {"overridden": overridden}, settings))


def as_flagfile(config: Config) -> str:
    """A flagfile that gives these settings."""
    settings = dataclasses.asdict(config)
    del settings["config"], settings["workdir"], settings["overridden"]
    pairs = [("data", source) for source in options.each(settings.pop("data"))] + [
        *settings.items()
    ]
    return "".join(options.as_flag(k, v) + "\n" for k, v in pairs if v is not None)
