"""Users' labels in any script, drawn with whichever installed font has their characters."""

import functools
from contextlib import suppress

from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text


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
