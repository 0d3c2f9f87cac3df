"""WAV, with a row for each moment and a column for each channel."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from isotrope.core.arrays import Array
from isotrope.core.schema import Schema
from isotrope.files.arrays import StoredArray, check_held
from isotrope.files.options import ReadOptions
from isotrope.files.stored import Stored, damaged

# Sound that has no level of its own peaks at this share of full scale, which leaves a player room to resample it.
_PEAK = 0.9


def open_wav(file: Stored, options: ReadOptions) -> StoredArray:
    check_held(file.name, file.size, "Cut it into shorter files, or save the samples as .npy.")
    # A writer that could not go back to its header leaves the size there as 0 or as the largest number.
    stated = int.from_bytes(file.magic[4:8], "big" if file.magic.startswith(b"RIFX") else "little")
    if file.size < stated < 2**31 - 2**16:
        raise damaged(file.name, "WAV", f"it has {file.size:,} of {stated + 8:,} bytes")
    with file.parsed_as("WAV"), warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
        # From a stream with no descriptor, SciPy sets aside room only for the samples that are there.
        rate, samples = wavfile.read(io.BytesIO(file.path.read_bytes()))
    if not rate:
        raise damaged(file.name, "WAV", "its sample rate is 0")
    full_scale = 1.0 if samples.dtype.kind == "f" else 2.0 ** (8 * samples.itemsize - 1)
    if samples.dtype == np.uint8:  # Silence is 128.
        samples = (samples ^ 128).view(np.int8)
    elif samples.dtype.kind == "i" and samples.itemsize == 4 and not np.bitwise_or.reduce(samples, axis=None) & 255:
        samples, full_scale = samples >> 8, full_scale / 256  # SciPy pads 24 bits with zeros.
    return StoredArray.of(file, samples, sample_rate=int(rate), full_scale=full_scale)


def write_wav(path: Path, values: Array, schema: Schema) -> None:
    """Write 16-bit sound. Channels in a recording's own units keep their level, and others are normalised."""
    values = np.nan_to_num(values)
    peaks = np.abs(values).max(axis=0, initial=0)
    full_scale = schema.full_scale or np.where(peaks > 0, peaks / _PEAK, 1)
    samples = (values * (2**15 / full_scale)).round().clip(-(2**15), 2**15 - 1)
    wavfile.write(path, schema.sample_rate, samples.astype(np.int16))


def write_tracks(folder: Path, names: Sequence[str], values: Array, schema: Schema) -> None:
    """Write each column as a file of its own."""
    for name, track in zip(names, values.T, strict=True):
        write_wav(folder / (re.sub(r"\W", "_", name) + ".wav"), track, schema)
