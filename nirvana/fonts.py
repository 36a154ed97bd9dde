"""Users' labels in any script, drawn with whichever installed font has their characters."""

import functools

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text


@functools.cache
def _family_that_has(character: str) -> str | None:
    """An installed font that can draw the character. Matplotlib's own, DejaVu Sans, is tried first."""
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name != "DejaVu Sans", font.name))
    for font in fonts:
        has_only_placeholders = font.name.startswith("Last Resort")
        if not has_only_placeholders and font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None


def add_fonts_for_other_scripts(figure: Figure) -> None:
    """Call it when the figure has all its text, before it is laid out or saved."""
    for text in figure.findobj(Text):
        families = {_family_that_has(character) for character in text.get_text() if not character.isascii()}
        text.set_fontfamily([*text.get_fontfamily(), *sorted(filter(None, families))])
