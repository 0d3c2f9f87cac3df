"""Parquet as Spark, Dask and Hugging Face write it: folders of parts, and vectors beside other columns."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import isotrope as iso

ROWS = np.random.default_rng(0).standard_normal((24, 6)).astype(np.float32)


def test_vectors_beside_numbers_are_asked_about(tmp_path):
    pq.write_table(pa.table({"embedding": list(ROWS), "n_tokens": [7, 3, 9] * 8}), path := tmp_path / "texts.parquet")
    with pytest.raises(iso.InputError, match=r'numbers in "n_tokens".*column="embedding"'):
        iso.PCA().fit(path)
    assert_allclose(iso.var(iso.open_dataset(path, column="embedding")), ROWS.var(axis=0, ddof=1), rtol=1e-5)
    assert iso.PCA().fit(iso.open_dataset(path, columns="n_tokens")).mean_ == pytest.approx(19 / 3)


@pytest.mark.parametrize("vectors", [lambda rows: pa.array(list(rows)), pa.FixedShapeTensorArray.from_numpy_ndarray])
def test_a_hive_folder_with_an_empty_part(vectors, tmp_path):
    table = pa.table({"v": vectors(ROWS)})
    for number, (start, length) in {0: (0, 0), 2: (0, 5), 10: (5, 7), 11: (12, 12)}.items():
        (folder := tmp_path / f"year={2020 + (start > 5)}").mkdir(exist_ok=True)
        pq.write_table(table.slice(start, length), folder / f"part.{number}.parquet")
    (tmp_path / "_SUCCESS").touch()
    with pytest.warns(iso.IsotropeWarning, match='"year"'):
        assert_allclose(iso.PCA(2).fit_transform(tmp_path), iso.PCA(2).fit_transform(ROWS), atol=1e-4)
    labels = [label for block in iso.open_dataset(tmp_path, label="year").chunks() for label in block.labels]
    assert labels == ["2020"] * 12 + ["2021"] * 12
