"""The plots of reports."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from yolo_rs.evaluation import metrics
from yolo_rs.geometry import Array
from yolo_rs.geometry.upright import SIZE_NAMES


def _axes(x: str, y: str, size: tuple[float, float] = (7, 4.2), **more: Any) -> tuple[Figure, Axes]:
    figure = Figure(size)
    axes = figure.add_subplot(xlabel=x, ylabel=y, **more)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    return figure, axes


def _legend_above(axes: Axes, *others: Axes) -> None:
    shown = [item for own in (*others, axes) for item in own.get_legend_handles_labels()[0]]
    axes.legend(handles=shown, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)


def plain_numbers(axis: Axis) -> None:
    """A logarithmic axis that reads 20, 50, 100. Matplotlib's may name only one power of ten."""
    low, high = axis.get_view_interval()
    steps = range(1, 10) if high < 4 * low else (1, 2, 5) if high < 1000 * low else (1,)
    axis.set_major_locator(LogLocator(subs=tuple(steps)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def _literal(names: Sequence[str]) -> list[str]:
    """Matplotlib would read $...$ as mathematics, and hide a label that starts with _."""
    return [" " + name[:40].replace("$", r"\$") for name in names]


def precision_recall(matches: metrics.Matches, names: Sequence[str]) -> Figure:
    figure, axes = _axes("Recall", "Precision", (8.5, 4.8), xlim=(0, 1.01), ylim=(0, 1.02))
    rows = zip(
        _literal(names), metrics.curves(matches), metrics.average_precisions(matches), strict=True
    )
    for i, (name, curve, ap) in enumerate(rows):
        if curve and ap is not None:
            style = f"C{i % 10}" + ("-", "--", ":")[i // 10 % 3]
            axes.plot(*curve, style, label=f"{name}  {100 * ap:.1f}")
    if 0 < len(axes.lines) <= 40:
        columns = 1 + len(axes.lines) // 21
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), title="AP50", ncols=columns)
    return figure


def f1_by_score(matches: metrics.Matches, iou: float) -> Figure:
    figure, axes = _axes("Score", "F1", xlim=(0, 1), ylim=(0, 1.02))
    axes.plot(*metrics.f1_curve(matches, iou))
    if best := metrics.best_f1(matches, iou):
        axes.plot(best["score"], best["f1"], "o", label=f"{best['f1']:.3f} at {best['score']:.3f}")
        axes.legend(loc="lower center")
    return figure


def confusion(counts: Array, names: Sequence[str]) -> Figure:
    side = min(14, 4 + 0.3 * len(names))
    figure, axes = _axes("Detected as", "Truth", (side + 0.5, side))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.grid(False)
    axes.set_xticks(range(len(counts)), _literal([*names, "(missed)"]), rotation=45, ha="right")
    axes.set_yticks(range(len(counts)), _literal([*names, "(background)"]))
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=9)
    return figure


def training(history: list[dict[str, float]]) -> Figure:
    figure, axes = _axes("Step", "Loss", yscale="log")
    losses = [h for h in history if "loss" in h]
    axes.plot([h["step"] for h in losses], [h["loss"] for h in losses], c="silver", label="Loss")
    plain_numbers(axes.yaxis)
    right = axes.twinx()
    right.set(ylabel="Validation mAP", ylim=(0, 1.02))
    scored = [h for h in history if "map50" in h]
    for key, label in (("map50", "mAP50"), ("map75", "mAP75")):
        right.plot([h["step"] for h in scored], [h[key] for h in scored], "o-", label=label)
    _legend_above(right, axes)
    return figure


def boxes_by_class(summary: dict[str, Any]) -> Figure:
    names = list(summary["classes"])
    figure, axes = _axes("Boxes", "", (7, min(30, 1.6 + 0.28 * len(names))))
    left = np.zeros(len(names))
    for size in SIZE_NAMES:
        counts = [sum(p["classes"][n][size] for p in summary["splits"].values()) for n in names]
        axes.barh(range(len(names)), counts, left=left, label=size)
        left += counts
    axes.set_yticks(range(len(names)), _literal(names))
    axes.invert_yaxis()
    _legend_above(axes)
    return figure


def box_sizes(sizes: Array, too_small: float, anchors: Array | None = None) -> Figure:
    """Sizes at the network's input."""
    figure, axes = _axes("Width (px)", "Height (px)", (6, 5.6), xscale="log", yscale="log")
    sample = sizes[:: len(sizes) // 10_000 + 1]
    axes.plot(sample[:, 0], sample[:, 1], ".", markersize=3, alpha=0.35, label="boxes")
    axes.axvline(too_small, color="grey", linestyle="--", label=f"{too_small} px")
    axes.axhline(too_small, color="grey", linestyle="--")
    if anchors is not None:
        axes.plot(anchors[:, 0], anchors[:, 1], "X", color="tab:red", label="anchors")
    plain_numbers(axes.xaxis)
    plain_numbers(axes.yaxis)
    _legend_above(axes)
    return figure


def iou_by_k(averages: dict[int, float], chosen: int) -> Figure:
    """The first paper's Figure 5."""
    figure, axes = _axes("Anchors (k)", "Average IoU")
    axes.plot(list(averages), list(averages.values()), "o-")
    axes.plot(chosen, averages[chosen], "X", color="tab:red", markersize=11)
    axes.locator_params(axis="x", integer=True)
    return figure
