"""A network as a diagram of its layers."""

import itertools
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from nirvana.study.plots.general import PALETTE


def _size(shape: tuple[int | None, ...]) -> str:
    return " \u00d7 ".join(map(str, shape[1:]))


def _boxes_of(layer: Any, rate: float | None) -> list[str]:
    """One line of text for a layer. PointNet's first half is one layer in Keras, and is shown step by step."""
    kind = type(layer).__name__
    if hasattr(layer, "widths"):
        return [*(f"Dense {width} on each point, relu" for width in layer.widths), "Maximum over the points"]
    if "Dropout" in kind:
        return [f"{kind}, rate {layer.rate if rate is None else rate:g}"]
    if kind == "Dense" and not layer.trainable:
        return ["To the target's units"]
    text = f"{kind} {_size(layer.output.shape)}" if hasattr(getattr(layer, "output", None), "shape") else kind
    activation = getattr(getattr(layer, "activation", None), "__name__", "linear")
    return [text if activation == "linear" else f"{text}, {activation}"]


def _is_chain(network: Any) -> bool:
    """Whether each layer feeds only the next, so that arrows between neighbours tell the truth."""
    pairs = itertools.pairwise(network.layers)
    linked = all(getattr(before, "output", before) is getattr(after, "input", after) for before, after in pairs)
    return type(network).__name__ == "Sequential" or linked


def _draw(axes: plt.Axes, boxes: list[str], arrows: bool) -> None:
    for depth, text in enumerate(boxes):
        colour = PALETTE[1] if "Dropout" in text else PALETTE[0]
        frame = {"boxstyle": "round,pad=0.3", "facecolor": (*colour, 0.2), "edgecolor": colour}
        axes.text(0, depth, text, ha="center", va="center", bbox=frame)
        if depth and arrows:
            arrow = {"arrowstyle": "-|>", "color": "0.3", "shrinkA": 0, "shrinkB": 0}
            axes.annotate("", xy=(0, depth - 0.25), xytext=(0, depth - 0.75), arrowprops=arrow)
    axes.axis("off")


def layers(networks: dict[str, Any], rate: float | None = None) -> Figure:
    """Each Keras network from input to output, with widths, activations and dropout rates.

    `rate` is the one used at prediction, if it is not the layers' own.
    """
    columns = {}
    for name, network in networks.items():
        inner = [layer for layer in network.layers if type(layer).__name__ != "InputLayer"]
        start = f"Input {_size(network.input_shape)}" if hasattr(network, "input_shape") else "Input"
        columns[name] = [start, *(box for layer in inner for box in _boxes_of(layer, rate))]
    depth = max(map(len, columns.values()))
    figure, panels = plt.subplots(1, len(networks), figsize=(3.4 * len(networks), 0.58 * depth), squeeze=False)
    for axes, (name, network) in zip(panels[0], networks.items(), strict=True):
        _draw(axes, columns[name], arrows=_is_chain(network))
        axes.set(xlim=(-1, 1), ylim=(depth - 0.5, -0.6), title=f"{name}: {network.count_params():,} weights")
    return figure
