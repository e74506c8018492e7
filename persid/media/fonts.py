"""The font for names that are drawn on images."""

from contextlib import suppress
from functools import lru_cache

from PIL import ImageFont

# Pillow's built-in font has only ASCII glyphs, so a system font is preferred for people's names.
_SYSTEM_FONT_FILES = ("Arial Unicode.ttf", "DejaVuSans.ttf", "NotoSans-Regular.ttf", "arial.ttf")


@lru_cache(maxsize=16)
def load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return a sans-serif font of `size` pixels."""
    for file_name in _SYSTEM_FONT_FILES:
        with suppress(OSError):
            return ImageFont.truetype(file_name, size)
    return ImageFont.load_default(size)
