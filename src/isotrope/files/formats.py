"""Which format an input is in, told from its first bytes, which a pipe has too."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

from isotrope.core.errors import InputError, option
from isotrope.files.arrays import ArrayReader, StoredArray
from isotrope.files.columns import folded
from isotrope.files.options import ReadOptions
from isotrope.files.reader import Reader
from isotrope.files.stored import Stored


class Format(NamedTuple):
    name: str
    magic: bytes
    """A regular expression for a file's first bytes."""
    opener: str
    """The module, which is imported only when it is needed, and its function of a file and the options."""
    option: str | None = None
    """The reading option that chooses a part of such a file, such as "sheet"."""
    gzip: bool = False
    """Whether it can be read from inside a gzip file."""


IDX = Format("an IDX file", rb"\0\0[\x08\x09\x0b-\x0e]", "idx:open_idx", gzip=True)
NPY = Format("a .npy file", rb"\x93NUMPY", "binary:open_npy", gzip=True)
PARQUET = Format("a Parquet file", rb"PAR1", "parquet:ParquetReader", "column")
WORKBOOK = Format("a workbook", rb"PK\x03\x04|\xd0\xcf\x11\xe0", "tables.workbook:read_workbook", "sheet", gzip=True)
FORMATS = (
    IDX,
    NPY,
    PARQUET,
    WORKBOOK,
    Format("an HDF5 file", rb"\x89HDF\r\n|.{512}\x89HDF\r\n", "groups:open_hdf5", "array"),
    Format("a .mat file", rb"MATLAB.{118}(\0\x01IM|\x01\0MI)", "matlab:open_mat", "array"),
    Format("an SPSS file", rb"\$FL[23]@\(#\)", "surveys:open_spss"),
    Format("a Stata file", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "surveys:open_stata"),
    Format("an image", rb"\x89PNG\r\n|\xff\xd8\xff", "images:open_image"),
    Format("a WAV file", rb"(RIF[FX]|RF64)....WAVE", "sound:open_wav"),
)
TEXT = Format("a text file", b"", "tables.text:read_text", gzip=True)
ZARR = Format("a Zarr store", b"", "groups:open_zarr", "array")
IMAGES = Format("a folder of images", b"", "images:open_folder")

_TABLE, _PACKED = "Save the table as CSV or Parquet.", "Unpack it first."
_NOT_READ = {
    rb"%PDF-": ("a PDF document", _TABLE),
    rb"RD[AXB][23]\n|X\n\0\0\0": ("an R data file", _TABLE),
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": ("a SAS file", _TABLE),
    rb"SQLite format 3\0": ("an SQLite database", _TABLE),
    rb"ARROW1|FEA1": ("an Arrow or Feather file", _TABLE),
    rb"\x80[\x02-\x05]": ("a Python pickle", "Save the array as .npy."),
    rb"CDF[\x01\x02\x05]": ("a classic netCDF file", "Convert it to netCDF-4, which is HDF5."),
    rb"BZh\d1AY": ("a bzip2 file", _PACKED),
    rb"\xfd7zXZ": ("an xz file", _PACKED),
    rb"\x28\xb5\x2f\xfd": ("a Zstandard file", _PACKED),
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": ("an archive", _PACKED),
    rb"II\*\0|MM\0\*": ("a TIFF image", "Convert it to PNG."),
    rb"GIF8[79]a|RIFF....WEBP|BM....\0{4}": ("a GIF, WebP or BMP image", "Convert it to PNG."),
    rb"fLaC\0|OggS\0|ID3[\x02-\x04]\0": ("compressed sound", "Convert it to WAV."),
}
_CHOOSERS = {"column": "a Parquet file", "sheet": "a workbook", "array": "an HDF5, Zarr or .mat file"}
# A tenth of random bytes are control characters, and next to none of text.
_BINARY_SHARE = 0.05


def open_reader(file: Stored, options: ReadOptions) -> Reader:
    kind = format_of(file, options.encoding)
    for name, needs in _CHOOSERS.items():
        if getattr(options, name) is not None and name != kind.option:
            instead = f" To choose columns, use {option('columns')}." * (name == "column")
            raise InputError(f"{option(name)} needs {needs}, and {file.name} is not one.{instead}")
    if options.skipped_lines and kind not in (TEXT, WORKBOOK):
        raise InputError(
            f"{option('skip')} needs text or a workbook. To choose rows of {file.name}, use {option('rows')}."
        )
    module, function = kind.opener.split(":")
    opener: Callable[[Stored, ReadOptions], Reader | StoredArray]
    opener = getattr(import_module(f"isotrope.files.{module}"), function)
    with file.watched():
        opened = opener(file, options)
        return ArrayReader(opened, options) if isinstance(opened, StoredArray) else opened


def open_identified(file: Stored, options: ReadOptions) -> Reader:
    """Open a file whose rows need IDs. Failing any other, they are its first column that is set aside."""
    reader = open_reader(file, options)
    chosen, dropped = reader.selection, set(map(folded, options.drop))
    if chosen.id_name is not None or len(chosen.values) == chosen.width:
        return reader
    unused = map(chosen.name, sorted(set(range(chosen.width)).difference(chosen.values, [chosen.label])))
    name = next((name for name in unused if folded(name) not in dropped and name not in chosen.empty), None)
    return reader if name is None else open_reader(file, replace(options, id=name))


def format_of(file: Stored, encoding: str | None = None) -> Format:
    if file.is_folder:
        return ZARR if any((file.path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray")) else IMAGES
    for kind in FORMATS:
        if re.match(kind.magic, file.magic, re.DOTALL):
            if file.gzipped and not kind.gzip:
                raise InputError(f"{file.name} is {kind.name} inside a gzip file. {_PACKED}")
            return kind
    for magic, (name, advice) in _NOT_READ.items():
        if re.match(magic, file.magic, re.DOTALL):
            raise InputError(f"{file.name} is {name}, a format that isotrope does not read. {advice}")
    if not _is_text(file.magic, encoding):
        raise InputError(f"{file.name} is not text, and is in a binary format that isotrope does not read. {_TABLE}")
    return TEXT


def _is_text(head: bytes, encoding: str | None) -> bool:
    for codec in [encoding] if encoding else ("latin-1", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        text = head.decode(codec, "replace")
        controls = sum(sign < " " and not sign.isspace() for sign in text)
        # Any bytes spell something in UTF-16, but few of them spell ASCII, as a table's digits and separators are.
        if controls <= _BINARY_SHARE * len(text) <= sum(map(str.isascii, text)) and text:
            return True
    return False
