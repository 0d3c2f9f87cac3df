import numpy as np
import pytest

from isotrope.files import lines, reader
from isotrope.files.dataset import open_dataset
from isotrope.files.options import ReadOptions
from isotrope.files.tables import text


class Read:
    """Everything that one pass over some files gives."""

    def __init__(self, paths, **options):
        self.dataset = open_dataset(paths, ReadOptions(**options))
        self.chunks = list(self.dataset.chunks())
        self.values = np.vstack([part.values for part in self.chunks])
        self.ids = [cell for part in self.chunks for cell in part.ids or ()]
        self.labels = [cell for part in self.chunks for cell in part.labels or ()]
        self.rows = [int(row) for part in self.chunks for row in part.numbers]
        self.names = self.dataset.names
        self.notes = " ".join(self.dataset.notes)


@pytest.fixture(scope="session")
def read():
    return Read


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Return a function that saves text or bytes under a name, and gives the path."""
    folder = tmp_path_factory.mktemp("files")

    def save(content, name="table.csv"):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(scope="module")
def small_blocks():
    """Shrink the blocks for a whole module, so that a short file takes the way of a long one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "CHUNK_BYTES", 700)
        patch.setattr(lines, "BLOCK_BYTES", 700)
        patch.setattr(lines, "TAIL_BYTES", 100)
        patch.setattr(lines, "HEAD_BYTES", 1024)
        patch.setattr(text, "HEAD_BYTES", 1024)
        yield
