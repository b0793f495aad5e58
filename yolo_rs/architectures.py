"""What each --network is made of, and what each --loss asks of the head."""

from typing import NamedTuple

from yolo_rs.spec import Part


class Network(NamedTuple):
    backbone: Part
    neck: Part
    strides: tuple[int, ...]
    backbone_flags: tuple[str, ...] = ()  # Settings that become arguments of that part.
    neck_flags: tuple[str, ...] = ("width",)
    stride_flags: dict[str, tuple[int, ...]] = {}  # Switches that give other strides.
    anchors_per_scale: int = 3
    scale_xy: tuple[float, ...] = ()  # 1 at every scale, if it is not given.
    softmax: bool = False
    imagenet: bool = False  # Its backbone starts from pretrained weights.
    cpu_precision: str = "auto"  # What trains it fastest on a CPU.

    @property
    def switches(self) -> set[str]:
        """The flags that alter this network and no other."""
        return {*self.backbone_flags, *self.neck_flags, *self.stride_flags} - {"width"}


NETWORKS = {
    "yolov2": Network(
        Part("darknet19"), Part("passthrough"), (32,), ("width",), anchors_per_scale=5, softmax=True
    ),
    "yolov3_tiny": Network(Part("darknet_tiny"), Part("yolov3_tiny"), (16, 32), ("width",)),
    "yolov3": Network(
        Part("darknet53"),
        Part("yolov3"),
        (8, 16, 32),
        backbone_flags=("width", "dense1", "dense2"),
        neck_flags=("width", "residual_heads"),
        stride_flags={"fourth_scale": (4, 8, 16, 32)},
    ),
    "yolov4": Network(
        Part("cspdarknet53"),
        Part("panet"),
        (8, 16, 32),
        backbone_flags=("width", "rep"),
        neck_flags=("width", "fusion"),
        stride_flags={"cross_layer": (4, 16, 32)},
        scale_xy=(1.2, 1.1, 1.05),
    ),
    "mobilenet": Network(
        Part("mobilenet"), Part("light"), (4, 8, 16, 32), imagenet=True, cpu_precision="float32"
    ),
    "resnet18": Network(Part("resnet", {"depth": 18}), Part("fpn"), (4, 8, 16, 32), imagenet=True),
    "resnet50": Network(Part("resnet", {"depth": 50}), Part("fpn"), (4, 8, 16, 32), imagenet=True),
}
SWITCHES = {switch: name for name, network in NETWORKS.items() for switch in network.switches}


class HeadForRecipe(NamedTuple):
    """What a recipe puts in place of the network's own."""

    anchors_per_scale: int | None = None
    scale_xy: float | None = None


# The fast recipe assigns the four nearest cells, so a centre must be able to leave its own cell.
HEADS_FOR_RECIPES = {"quality": HeadForRecipe(anchors_per_scale=1, scale_xy=3.0)}
