"""What the backbones with ImageNet weights from timm share.

Each batch norm is folded into the convolution before it. Its statistics would stay frozen anyway,
and it then costs nothing.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy
from keras import layers

from yolo_rs.errors import UserError
from yolo_rs.geometry import Array
from yolo_rs.networks.layers import Tensor

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def normalise(images: Tensor) -> Tensor:
    gains = [1 / deviation for deviation in IMAGENET_DEVIATION]
    offsets = [-mean * gain for mean, gain in zip(IMAGENET_MEAN, gains, strict=True)]
    gains, offsets = (np.resize(values, images.shape[-1]).tolist() for values in (gains, offsets))
    return layers.Rescaling(gains, offsets, name="normalise", dtype="float32")(images)


def read_folded(path: Path, norm_of: Callable[[str], str], network: str) -> dict[str, Array]:
    """The convolutions under timm's names, with _ for its dots. `norm_of` names each one's norm."""
    arrays: dict[str, Array] = {}
    try:
        stored = safetensors.numpy.load_file(path)
        for key, kernel in stored.items():
            if kernel.ndim == 4:
                name = key.removesuffix(".weight")
                norm = norm_of(name)
                gain = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + 1e-5)
                bias = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * gain
                is_depthwise = kernel.shape[1] == 1
                kernel = kernel * gain[:, None, None, None]
                kernel = kernel.transpose((2, 3, 0, 1) if is_depthwise else (2, 3, 1, 0))
                name = name.replace(".", "_")
                arrays |= {f"{name}/kernel": kernel, f"{name}/bias": bias}
    except (safetensors.SafetensorError, KeyError) as error:
        raise UserError(f"{path} is not a timm {network} ({error}): fetch it again.") from None
    return arrays
