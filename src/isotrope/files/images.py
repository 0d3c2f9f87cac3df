"""PNG and JPEG. In a folder each image is a row, and one image alone is a matrix."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from isotrope.core.arrays import Array
from isotrope.core.errors import InputError
from isotrope.core.schema import Schema, as_images, is_image, listed, natural_order
from isotrope.files.arrays import StoredArray
from isotrope.files.options import ReadOptions
from isotrope.files.reader import IMAGE_SUFFIXES, MAX_PIXELS, rows_per_chunk
from isotrope.files.stored import Stored, damaged
from isotrope.sources.block import Block

# These orientations in a camera's EXIF data swap the height and the width.
_QUARTER_TURNS = (5, 6, 7, 8)
# Above this, a JPEG grows much larger and looks no better.
_JPEG_QUALITY = 95
_JPEG_SIDE = 65_500


class _Header(NamedTuple):
    height: int
    width: int
    bits: int
    coloured: bool
    transparent: bool


def open_image(file: Stored, options: ReadOptions) -> StoredArray:
    """Make a row of each line of pixels: an image that is one pixel high, so that the lines can be stacked again."""
    array = _images(file, [file.path], [file.name])
    if options.flatten:
        return replace(array, annotations={"file": lambda: [file.name]}, id="file")
    pixels = next(array.blocks(0)).reshape(array.shape[1], 1, *array.shape[2:])
    return StoredArray.of(file, pixels, full_scale=array.full_scale, notes=array.notes)


def open_folder(folder: Stored, options: ReadOptions) -> StoredArray:
    folder.watch_only(IMAGE_SUFFIXES)
    shown = [name for name in folder.members() if not any(part.startswith(".") for part in name.split("/"))]
    names = sorted((name for name in shown if name.lower().endswith(IMAGE_SUFFIXES)), key=natural_order)
    if not names:
        raise InputError(
            f"Cannot read {folder.name}: it is a folder with no PNG or JPEG images. "
            f"For other files, name them, as in {Path(folder.name, '*.csv')}."
        )
    array = _images(folder, [folder.path / name for name in names], [str(Path(folder.name, n)) for n in names])
    labels = [name.rpartition("/")[0] for name in names]
    notes = list(array.notes)
    if others := sorted(set(shown).difference(names)):
        notes.append(f"Left out of {folder.name}, as not PNG or JPEG: {listed(others)}.")
    annotations = {"file": lambda: names, "folder": lambda: labels}
    return replace(array, annotations=annotations, id="file", label="folder" if any(labels) else None, notes=notes)


def _images(file: Stored, paths: Sequence[Path], names: Sequence[str]) -> StoredArray:
    headers = list(map(_read_header, paths, names))
    for name, header in zip(names, headers, strict=True):
        if header[:3] != headers[0][:3]:
            one, other = (f"{h.width} x {h.height} pixels of {h.bits} bits" for h in (headers[0], header))
            raise InputError(f"{names[0]} has {one}, and {name} has {other}. Convert the images to one size and depth.")
    height, width, bits = headers[0][:3]
    coloured, dtype = any(header.coloured for header in headers), np.dtype(f"u{bits // 8}")
    shape = (height, width, 3) if coloured else (height, width)

    def blocks(start: int) -> Iterator[Array]:
        size = rows_per_chunk(int(np.prod(shape)), dtype.itemsize)
        for first in range(start, len(paths), size):
            block = np.empty((min(size, len(paths) - first), *shape), dtype)
            for at, row in enumerate(block, first):
                with _opened(paths[at], names[at]) as image:
                    row[...] = _pixels(image, headers[at], coloured)
            yield block.reshape(len(block), -1)

    notes = ["Laid the images that have transparency on white."] * any(header.transparent for header in headers)
    return StoredArray(file, (len(paths), *shape), dtype, blocks, full_scale=2.0**bits - 1, notes=notes)


def _read_header(path: Path, name: str) -> _Header:
    with _opened(path, name) as image:
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise _too_large(name)
        palette = np.reshape(image.getpalette() or [], (-1, 3)) if image.mode == "P" else None
        coloured = Image.getmodebase(image.mode) == "RGB" if palette is None else bool(np.ptp(palette, axis=1).any())
        if image.format != "PNG" and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS:
            width, height = height, width
        header = _Header(height, width, 16 if image.mode.startswith("I") else 8, coloured, image.has_transparency_data)
    with _opened(path, name) as image:
        image.verify()  # Loading the pixels does not look at a PNG's checksums.
    return header


def _pixels(image: Image.Image, header: _Header, coloured: bool) -> Array:
    if image.format != "PNG":
        ImageOps.exif_transpose(image, in_place=True)
    if header.bits == 16:
        return np.asarray(image)
    if header.transparent:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB" if coloured else "L"))


@contextmanager
def _opened(path: Path, name: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=["PNG", "JPEG"]) as image:
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise _too_large(name) from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise errors of many kinds.
        raise damaged(name, "PNG or JPEG", error) from None


def _too_large(name: str) -> InputError:
    return InputError(f"{name} has more than the limit of {MAX_PIXELS:,} pixels. Scale it down.")


def write_picture(path: Path, values: Array, schema: Schema) -> None:
    """Write all the rows as one picture: their images one under another, or side by side if each is a column."""
    images = _unflattened(values, schema.image_shape or (1, schema.width))
    height, width = images.shape[1:3]
    pixels = np.concatenate(images, axis=1 if width == 1 and height > 1 else 0)
    if path.suffix.lower() != ".png" and max(pixels.shape) > _JPEG_SIDE:
        raise InputError(f"A JPEG has at most {_JPEG_SIDE:,} pixels a side. Write a .png, or a folder such as out/.")
    _save(path, pixels, schema.full_scale)


def write_images(folder: Path, blocks: Iterable[Block], schema: Schema) -> int:
    """Write each row as a PNG, named by its ID, or else numbered under its label."""
    assert schema.image_shape
    count = 0
    for block in blocks:
        for at, pixels in enumerate(_unflattened(block.values, schema.image_shape)):
            count += 1
            name = block.ids[at] if block.ids else f"{count}"
            name = f"{block.labels[at]}/{name}" if block.labels and "/" not in name else name
            # IDs come from a file, and must not lead out of the folder.
            parts = [re.sub(r'^\.|[\x00-\x1f\\:*?"<>|]', "_", part) for part in name.split("/") if part.strip(".")]
            stem = re.sub(r"\.(png|jpe?g)$", "", "/".join(parts), flags=re.IGNORECASE) or f"{count}"
            while (path := folder / f"{stem}.png").exists():
                stem += f"-{count}"
            path.parent.mkdir(parents=True, exist_ok=True)
            _save(path, pixels, schema.full_scale)
    return count


def _unflattened(rows: Array, shape: tuple[int, ...]) -> Array:
    if not is_image(shape):
        raise InputError(f"A row has the shape {shape}, which is no grey or RGB image. Write .npy instead.")
    return as_images(rows, shape)


def _save(path: Path, pixels: Array, full_scale: float | None) -> None:
    """Round pixels that are in an image's own units, and stretch any others from black to white."""
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    deep = full_scale == 2**16 - 1 and path.suffix.lower() == ".png" and pixels.ndim == 2
    black, white = 0.0, full_scale or 1.0
    if full_scale is None and len(known := pixels[np.isfinite(pixels)]):
        black, white = float(known.min()), float(known.max())
    top = 2**16 - 1 if deep else 255
    levels = np.nan_to_num((pixels - black) * (top / (white - black or 1))).clip(0, top).round()
    Image.fromarray(levels.astype(np.uint16 if deep else np.uint8)).save(path, quality=_JPEG_QUALITY)
