"""Recipes: each file has one paper's assignment of predictions to boxes, and its loss."""

from yolo_rs.backend import keras
from yolo_rs.config import Config
from yolo_rs.networks.build import coder_for
from yolo_rs.networks.layers import Tensor
from yolo_rs.recipes import box_losses, darknet, darknet_boxes, quality, xu_wu
from yolo_rs.recipes.assignment import Targets
from yolo_rs.recipes.losses import TERMS, Batch, Recipe


def of(config: Config) -> Recipe:
    """The recipe that --loss names."""
    common = coder_for(config.head), config.train_size, config.assign_iou, config.ignore_iou
    return {
        "squared": xu_wu.XuWu(*common),
        "yolov3": darknet.YoloV3(*common),
        "ciou": darknet.YoloV4(*common, box_losses.ciou, darknet_boxes.ciou_direction),
        "giou": darknet.YoloV4(*common, box_losses.giou, darknet_boxes.giou_direction),
        "quality": quality.Quality(*common, config.box_gain),
    }[config.loss]


def figures(recipe: Recipe, raw: Tensor, targets: Targets) -> dict[str, Tensor]:
    """`loss/total`, its terms, and figures to watch beside them. `raw` is from `Coder.flatten`."""
    batch, ops = Batch(recipe, raw, targets), keras.ops
    terms = dict(zip(TERMS, recipe.terms(batch), strict=True))
    if batch.angle:
        terms["loss/angle"] = recipe.angle_term(batch, batch.angle.loss)
    lost = ops.cast((targets.classes >= 0) & (ops.sum(targets.weights, axis=-1) == 0), "float32")
    return (
        terms
        | xu_wu.printed_errors(batch, recipe.coder)
        | {
            "loss/total": sum(terms.values()),
            "train/boxes_without_anchor_per_image": ops.sum(lost) / batch.size,
        }
    )
