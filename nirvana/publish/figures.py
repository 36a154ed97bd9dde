"""A matplotlib figure as a small PNG and a vector PDF, with users' labels in any script that a font can draw."""

import functools
import io
from contextlib import suppress
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox
from PIL import Image

DPI = 120
MOST_VECTOR_POINTS = 1000  # a larger scatter is a bitmap inside the PDF, which keeps the file small


def figure_of(drawn: Any) -> Figure:
    """The figure behind a figure, axes, an array of axes or a seaborn grid."""
    first = np.ravel(drawn)[0] if isinstance(drawn, np.ndarray | list | tuple) else drawn
    return first.figure.figure  # the second step leads from a subfigure to the whole


def figure_files(figure: Figure, heading: str = "") -> dict[str, bytes]:
    """The contents of each file, by suffix. The `heading` is written above the figure, which is then closed."""
    figure.set_dpi(DPI)  # text must be measured at the resolution that it is drawn at
    add_fonts_for_other_scripts(figure)
    for collection in figure.findobj(Collection):
        if len(np.asarray(collection.get_offsets())) > MOST_VECTOR_POINTS:
            collection.set_rasterized(True)

    # Laying out and measuring cost as much as drawing, so they are done once for both files.
    if layout := figure.get_layout_engine():
        layout.execute(figure)
        figure.set_layout_engine(None)
    content = figure.get_tightbbox()
    left, top = content.x0 / figure.get_figwidth(), (content.y1 + 0.05) / figure.get_figheight()
    stamp = figure.text(left, top, heading, va="bottom", size=9, weight="bold", color="0.3", parse_math=False)
    frame = Bbox.union([content, stamp.get_window_extent().transformed(figure.dpi_scale_trans.inverted())]).padded(0.1)

    bitmap, png, pdf = io.BytesIO(), io.BytesIO(), io.BytesIO()
    figure.savefig(bitmap, format="tiff", dpi=DPI, bbox_inches=frame)
    Image.open(bitmap).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(png, "png")
    figure.savefig(pdf, format="pdf", dpi=200, bbox_inches=frame, metadata={"CreationDate": None})
    stamp.remove()
    plt.close(figure)
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}


@functools.cache
def _font_files() -> list[str]:
    """Matplotlib's own font, then the system's. Its stored list of those would lack a font that was just installed."""
    return [font_manager.findfont("DejaVu Sans"), *sorted(font_manager.findSystemFonts())]


@functools.cache
def _family_that_has(character: str) -> str | None:
    for file in _font_files():
        with suppress(OSError, RuntimeError):  # matplotlib cannot use every font, such as one of coloured bitmaps
            font = font_manager.get_font(file)
            if font.get_char_index(ord(character)):
                font_manager.fontManager.addfont(file)
                return font.family_name
    return None


def add_fonts_for_other_scripts(figure: Figure) -> None:
    """Call it when the figure has all its text, before it is laid out or saved."""
    for axis in figure.findobj(Axis):
        axis.get_majorticklabels()  # ticks have no text until it is asked for
    for text in figure.findobj(Text):
        families = {_family_that_has(character) for character in text.get_text() if not character.isascii()}
        text.set_fontfamily([*text.get_fontfamily(), *sorted(filter(None, families))])
