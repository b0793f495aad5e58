"""--scale=auto: finds the scale at which each class should be looked for.

A network finds an object best at the sizes at which it was trained on that class. So every
confident detection in a sample votes for the scales that would show it at such a size. Most classes
share the scale with the most votes. A class that this suits badly gets a pass of its own.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolo_rs import console
from yolo_rs.config import MAX_SCALE
from yolo_rs.errors import BadFile
from yolo_rs.geometry import Array
from yolo_rs.imagery.bands import Bands
from yolo_rs.imagery.sources import Source
from yolo_rs.inference.runners import Runner
from yolo_rs.inference.scale_sample import Sample, Sightings
from yolo_rs.spec import Imagery, ModelSpec

# The scales to choose from, in octaves from the one that the model would otherwise use.
OCTAVES = np.arange(-3.5, 2.01, 0.25)
# A detection votes with what its score has above this, as a share of the rest.
LEAST_SCORE = 0.35
# The votes for a class in one view count as at most this many sure ones, however crowded it is.
MOST_VOTES = 3.0
# An object suits a scale less the further it is from the sizes of training, in these octaves.
TOO_SMALL, TOO_LARGE = 0.35, 0.8
# Objects under this many input pixels are found badly, even if training had many.
LEAST_SIZE = 12
# Each doubling of the scale takes four times as long, and has to gain this share of the votes.
COST = 0.03
# A class gets its own pass with this many votes, if the shared scale would lose this share of them.
ENOUGH_VOTES, MAY_LOSE = 1.0, 0.5
# It also has to gain this share of all the votes, for each time that the shared scan would fit
# into its own. A few cars beside an airfield are not worth a scan that takes twenty times as long.
PASS_COST = 0.005
# A class is not looked for in imagery so coarse that its longest objects span fewer pixels.
FEWEST_PIXELS = 8
# An image is shrunk whole, and not tiled, if that shows it at most this much too small.
NEARLY_FITS = 1.2


class Pass(NamedTuple):
    imagery: Imagery  # In place of the model's own.
    classes: list[int]


def _trained_sizes(spec: ModelSpec) -> Array:
    """[classes, small and large]. A model that does not store them has its anchors."""
    anchors = np.sqrt(np.prod(spec.head.anchors, axis=1))
    sizes = spec.object_sizes or [(anchors.min(), anchors.max())] * len(spec.classes)
    return np.maximum(sizes, LEAST_SIZE)


def _weights(seen: Sightings) -> Array:
    weights = (seen.scores - LEAST_SCORE) / (1 - LEAST_SCORE)
    groups = np.unique([seen.views, seen.classes], axis=1, return_inverse=True)[1].ravel()
    return weights * np.minimum(1, MOST_VOTES / np.bincount(groups, weights)[groups])


def choose(seen: Sightings, spec: ModelSpec, usual: float) -> dict[float, list[int]]:
    """The scales, each with its classes. `usual` is the scale where nothing is found."""
    octaves = OCTAVES[usual * 2**OCTAVES <= MAX_SCALE]
    scales, count = usual * 2**octaves, len(spec.classes)
    small, large = np.log2(_trained_sizes(spec)[seen.classes].T[:, :, None])
    shown = np.log2(np.maximum(seen.sizes, 1e-3)[:, None] * scales)
    off = np.maximum((small - shown) / TOO_SMALL, (shown - large) / TOO_LARGE).clip(0)
    weights, votes = _weights(seen), np.zeros((count, len(scales)))
    np.add.at(votes, seen.classes, weights[:, None] * np.exp(-(off**2) / 2))
    totals = np.bincount(seen.classes, weights, count)

    def best_for(classes: list[int]) -> int:
        # A common class counts for more than a rare one, but not in proportion.
        merits = votes[classes].T @ (1 / np.sqrt(totals[classes] + 1))
        doubt = np.exp(-(octaves**2) / 2) * 0.3
        merits = merits + doubt
        return int(np.argmax(merits / merits.max() - COST * octaves))

    passes: dict[float, list[int]] = {}
    waiting = [*range(count)]
    while waiting:
        shared = best_for(waiting)
        is_ill = votes[:, shared] < (1 - MAY_LOSE) * votes.max(axis=1)
        price = PASS_COST * totals.sum() * (scales / next(iter(passes), scales[shared])) ** 2
        is_worth = (votes - votes[:, [shared]] >= price).any(axis=1) & (totals >= ENOUGH_VOTES)
        apart = [i for i in waiting if is_ill[i] and is_worth[i]]
        if apart == waiting:  # It suits none of them, so the commonest decides alone.
            apart.remove(commonest := max(apart, key=lambda i: totals[i]))
            shared = best_for([commonest])
        passes.setdefault(float(scales[shared]), []).extend(i for i in waiting if i not in apart)
        waiting = apart
    return passes


def find(
    runner: Runner,
    spec: ModelSpec,
    bands: Bands,
    images: Sequence[Source | BadFile],
    kept: list[int],
) -> list[Pass]:
    """The passes that the `kept` classes need. The other classes still help to tell the scale."""
    sample, size, passes = Sample(spec, bands, images), spec.image_size, list[Pass]()
    unseen = [i for i, m in enumerate(spec.longest_m) if m < FEWEST_PIXELS * sample.finest]
    if names := ", ".join(spec.classes[i] for i in kept if i in unseen):
        console.say(
            f"At {sample.finest:.3g} m a pixel, these are too small to see and are not looked for: "
            f"{names}. --scale overrides that."
        )
    if not (kept := [i for i in kept if i not in unseen]):
        return [Pass(sample.imagery_at(min(1, size / sample.longest)), [])]
    seen = sample.look(runner, LEAST_SCORE)
    seen = Sightings(*(column[~np.isin(seen.classes, unseen)] for column in seen))
    for scale, classes in choose(seen, spec, sample.usual).items():
        lengths = seen.lengths[np.isin(seen.classes, classes)] * scale
        imagery = dataclasses.replace(
            sample.imagery_at(scale),
            whole_from=int(size / scale),
            whole_up_to=int(NEARLY_FITS * size / scale),
            large_object=lengths.max() if passes else spec.imagery.large_object,
        )
        passes.append(Pass(imagery, [index for index in classes if index in kept]))
    passes = [each for each in passes if each.classes]
    console.say(_in_words(passes, spec))
    return passes


def _in_words(passes: list[Pass], spec: ModelSpec) -> str:
    main, *others = passes
    parts = [
        f"{each.imagery.scale:.3g} for {', '.join(spec.classes[i] for i in each.classes)}"
        for each in others
    ]
    parts.append(f"{main.imagery.scale:.3g}" + " for the other classes" * bool(others))
    return (
        f"From a sample of the imagery, chose a scale of {'; '.join(parts)}. --scale overrides it."
    )
