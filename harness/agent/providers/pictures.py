"""Image files in a form that every vendor accepts, each prepared once."""

import asyncio
import base64
import io
import os
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from harness.host.paths import open_plain

LONGEST_SIDE = 2000
"""Anthropic refuses more in a request with many images, and no vendor looks closer."""
SENT_AS_IS = 400_000
LARGEST_FILE = 50 << 20
KEPT = 40


class Picture(Struct, frozen=True):
    kind: str
    data: str
    """In base64."""

    @property
    def url(self) -> str:
        return f"data:{self.kind};base64,{self.data}"


class Version(NamedTuple):
    """A file as it is now: a chart may be drawn again under the same name."""

    path: str
    size: int
    changed: int


def version(path: str) -> Version | None:
    """None if it is missing or too large."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return (
        Version(path, status.st_size, status.st_mtime_ns)
        if status.st_size <= LARGEST_FILE
        else None
    )


class Pictures:
    def __init__(self) -> None:
        self._recent: dict[Version, Picture | None] = {}

    async def get(self, file: Version) -> Picture | None:
        """None if it is no image that we can read."""
        if file in self._recent:
            picture = self._recent.pop(file)
        else:
            picture = await asyncio.to_thread(_prepare, file.path)
        self._recent[file] = picture
        if len(self._recent) > KEPT:
            del self._recent[next(iter(self._recent))]
        return picture


def _prepare(path: str) -> Picture | None:
    from PIL import ExifTags, Image, ImageOps

    try:
        # A link put in the image's way could lead to one of the owner's private pictures.
        with open_plain(Path(path)) as file:
            data = file.read(LARGEST_FILE)
        with Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "WEBP", "GIF", "BMP")) as image:
            kind = (image.format or "").lower()
            fits = len(data) <= SENT_AS_IS and max(image.size) <= LONGEST_SIDE
            upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), reducing_gap=1)
            image.load()  # A damaged file shows itself only when it is read to the end.
            if not (kind in ("jpeg", "png") and fits and upright):
                clear = ImageOps.exif_transpose(image).convert("RGBA")
                page, output = Image.new("RGB", clear.size, "white"), io.BytesIO()
                page.paste(clear, mask=clear)
                page.save(output, "JPEG", quality=80)
                kind, data = "jpeg", output.getvalue()
    except Exception:  # Pillow's decoders raise all sorts.
        return None
    return Picture(f"image/{kind}", base64.b64encode(data).decode())
