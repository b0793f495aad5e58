"""A head for oriented boxes, whose channels change smoothly with the angle.

A rectangle with sides w and h at the angle θ is the same after half a turn, and a square after a
quarter. So θ itself is never predicted, and no angle is a seam. The channels are:

- the centre and the logarithm of √(wh), as for an upright box;
- the elongation, ½ log(w / h) × (cos 2θ, sin 2θ), which is 0 for a square. Its first part is what
  an upright head's two log sizes differ by;
- the direction, (cos 4θ, sin 4θ), which a square has too.
"""

from keras import ops

from yolo_rs.networks.heads import upright
from yolo_rs.networks.heads.upright import MAX_LOG_SIZE, Angle, Logits
from yolo_rs.networks.layers import Tensor

# The weights of the terms that hold the direction and the elongation each to the true angle.
DIRECTION_WEIGHT, ELONGATION_WEIGHT = 0.1, 0.3


def _length(x: Tensor, y: Tensor, floor: float = 1e-6) -> Tensor:
    return ops.sqrt(x * x + y * y + floor)


def _doubled(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """The square of a complex number, which has twice its angle."""
    return cos * cos - sin * sin, 2 * cos * sin


def _rectangles(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Centres, sides and the width's direction. The width is the side nearer to the x axis."""
    a, b, c, d = (rows[..., i : i + 2] for i in range(4, 12, 2))
    one, other = (b - a + c - d) / 2, (d - a + c - b) / 2
    is_flat = ops.abs(one[..., :1]) >= ops.abs(one[..., 1:])
    edges = ops.where(is_flat, one, other), ops.where(is_flat, other, one)
    sides = ops.stack([_length(edge[..., 0], edge[..., 1]) for edge in edges], axis=-1)
    return (a + b + c + d) / 4, sides, edges[0] / sides[..., :1]


class _Form:
    """The size, elongation and direction of predictions."""

    def __init__(self, logits: Logits, prior: Tensor) -> None:
        log_sides = logits.log_size + ops.log(prior[..., 2:4])
        self.log_size = (log_sides[..., 0] + log_sides[..., 1]) / 2
        self.elongation = (log_sides[..., 0] - log_sides[..., 1]) / 2, logits.turn[..., 0]
        # The longer a box, the more its elongation says of its direction.
        cos, sin = _doubled(*self.elongation)
        self.direction = logits.turn[..., 1] + cos, logits.turn[..., 2] + sin

    def log_sides(self, cos_2: Tensor, sin_2: Tensor) -> Tensor:
        """Along and across the angle whose double has this cosine and sine."""
        longer = self.elongation[0] * cos_2 + self.elongation[1] * sin_2
        return ops.stack([self.log_size + longer, self.log_size - longer], axis=-1)


class Coder(upright.Coder):
    BOX_CHANNELS = 7

    def split(self, raw: Tensor) -> Logits:
        return Logits(raw[..., 0:2], raw[..., 2:4], raw[..., 7], raw[..., 8:], raw[..., 4:7])

    def unturned(self, rows: Tensor) -> Tensor:
        centre, sides, _ = _rectangles(rows)
        return ops.concatenate([centre - sides / 2, centre + sides / 2], axis=-1)

    def facing(self, logits: Logits, prior: Tensor, rows: Tensor) -> tuple[Logits, Angle]:
        (_, sides, axis), form = _rectangles(rows), _Form(logits, prior)
        cos_2, sin_2 = _doubled(axis[..., 0], axis[..., 1])
        cos_4, sin_4 = _doubled(cos_2, sin_2)
        (x, y), norm = form.direction, _length(*form.direction, floor=0.01)
        radians = _length(x / norm - cos_4, y / norm - sin_4) / 4
        # Turned by a small angle, a rectangle loses that angle times this of its IoU.
        slenderness = (sides[..., 0] / sides[..., 1] + sides[..., 1] / sides[..., 0]) / 2
        fit = 1 / (1 + radians * slenderness)
        stray = ops.square(logits.turn[..., 1] - cos_4) + ops.square(logits.turn[..., 2] - sin_4)
        askew = ops.abs(form.elongation[1] * cos_2 - form.elongation[0] * sin_2)
        loss = 1 - fit + DIRECTION_WEIGHT * stray + ELONGATION_WEIGHT * askew
        log_size = form.log_sides(cos_2, sin_2) - ops.log(prior[..., 2:4])
        return logits._replace(log_size=log_size), Angle(axis, fit, loss)

    def decode_objects(self, logits: Logits, prior: Tensor) -> Tensor:
        """Centre, width, height and angle, which is within an eighth of a turn of the x axis."""
        form = _Form(logits, prior)
        doubled = ops.arctan2(form.direction[1], form.direction[0]) / 2
        log_sides = form.log_sides(ops.cos(doubled), ops.sin(doubled))
        sides = ops.exp(ops.minimum(log_sides, MAX_LOG_SIZE))
        parts = self.decode_centres(logits, prior), sides, doubled[..., None] / 2
        return ops.concatenate(parts, axis=-1)
