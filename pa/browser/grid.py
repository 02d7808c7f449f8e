"""Names for places in a screenshot: `C4` is a cell, and `C4.B2` a cell within it."""

import io
import re
import unicodedata

from pa.browser.wire import Point, Touch

COLUMNS = "ABCDEFGH"
SIDE = len(COLUMNS)
CELLS = [f"{column}{row + 1}" for row in range(SIDE) for column in COLUMNS]
PLACE = r"[A-H][1-8](?:[.。][A-H][1-8]){0,2}"
MARGIN = 44
INK = (225, 20, 90)


def area(place: str) -> tuple[float, float, float]:
    """The left, top and side of a place, as fractions of the window. Nothing is the window."""
    left, top, side = 0.0, 0.0, 1.0
    for column, row in re.findall(r"([A-H])([1-8])", place):
        side /= SIDE
        left, top = left + COLUMNS.index(column) * side, top + (int(row) - 1) * side
    return left, top, side


def centre(place: str) -> Point:
    left, top, side = area(place)
    return left + side / 2, top + side / 2


def read(reply: str) -> Touch:
    """A place is a tap, two with `>` between are a drag, and all else is typed as it is."""
    plain = unicodedata.normalize("NFKC", reply).strip().upper()
    if places := re.fullmatch(rf"({PLACE})(?:\s*(?:-?>|》|→)\s*({PLACE}))?", plain):
        points = tuple(centre(place) for place in places.groups() if place)
        return Touch("drag" if places[2] else "tap", points)
    quoted = re.fullmatch(r'["“](.+)["”]', reply.strip())
    return Touch("type", text=quoted[1] if quoted else reply.strip())


def draw(jpeg: bytes, place: str) -> bytes:
    """The screenshot, or one place of it enlarged, under a grid with its names at the edges."""
    from PIL import Image, ImageDraw, ImageFont

    shot = Image.open(io.BytesIO(jpeg)).convert("RGB")
    (width, height), (left, top, side) = shot.size, area(place)
    box = (left * width, top * height, (left + side) * width, (top + side) * height)
    sheet = Image.new("RGB", (width + MARGIN, height + MARGIN), "white")
    sheet.paste(shot.resize(shot.size, Image.Resampling.LANCZOS, box), (MARGIN, MARGIN))
    pen = ImageDraw.Draw(sheet, "RGBA")
    large, small = ImageFont.load_default(34), ImageFont.load_default(19)
    across, down = width / SIDE, height / SIDE
    for index, column in enumerate(COLUMNS):
        x, y = MARGIN + index * across, MARGIN + index * down
        pen.line((x, 0, x, sheet.height), (*INK, 130), 2)
        pen.line((0, y, sheet.width, y), (*INK, 130), 2)
        pen.text((x + across / 2, MARGIN / 2), column, INK, large, "mm")
        pen.text((MARGIN / 2, y + down / 2), str(index + 1), INK, large, "mm")
    for cell in CELLS:
        x, y, _ = area(cell)
        pen.text((MARGIN + x * width + 5, MARGIN + y * height + 2), cell, (*INK, 150), small)
    sheet.save(out := io.BytesIO(), "JPEG", quality=85)
    return out.getvalue()
