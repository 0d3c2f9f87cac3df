"""Whatever a file holds, reading it gives consistent rows or an InputError."""

import gzip
import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isotrope.core.errors import InputError
from isotrope.files.reader import MAX_LINE_BYTES, MAX_TABLE_COLUMNS

CELLS = [
    "",
    "1",
    "2",
    "0",
    "2.5",
    "1,5",
    "1.234",
    "a",
    "b",
    "NA",
    "-",
    "#",
    "Total",
    '"',
    "3 kg",
    "inf",
    "()",
    "é",
    "\0",
]
TABLES = st.builds(
    lambda rows, separator, end: end.join(map(separator.join, rows)).encode(),
    st.lists(st.lists(st.sampled_from(CELLS), max_size=4), max_size=8),
    st.sampled_from(",;\t "),
    st.sampled_from(["\n", "\r\n", "\r"]),
)


@st.composite
def damaged(draw):
    stream = io.BytesIO()
    np.save(stream, np.eye(3, dtype="f2"))
    idx = struct.pack(">HBBII", 0, 8, 2, 3, 2) + bytes(6)
    content = bytearray(draw(st.sampled_from([idx, gzip.compress(idx, mtime=0), stream.getvalue()])))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(content)))
        content[at : at + draw(st.integers(0, 2))] = draw(st.binary(max_size=2))
    return bytes(content)


@settings(max_examples=400)
@given(content=TABLES | damaged() | st.binary(max_size=40), header=st.sampled_from([None, True, False]))
def test_any_bytes(content, header, read, saved):
    try:
        result = read(saved(content), header=header)
    except InputError:
        return
    assert result.values.shape == (result.dataset.n_rows, result.dataset.n_columns)
    assert result.rows == sorted(set(result.rows))


@pytest.mark.parametrize("separator", [b",", b" "])
def test_too_many_columns(separator, read, saved):
    with pytest.raises(InputError, match="limit of 1,000,000 columns"):
        read(saved((b"1" + separator) * MAX_TABLE_COLUMNS + b"1\n"))


def test_an_endless_line(read, saved):
    with pytest.raises(InputError, match="line longer than the limit of 32 MB"):
        read(saved(gzip.compress(b"a,b\n" + b"1" * (MAX_LINE_BYTES + 1), 1)))
