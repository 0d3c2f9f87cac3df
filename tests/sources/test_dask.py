"""Dask collections: in this process, and on a real cluster of two worker processes, on loopback."""

import json
import os

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import Client
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import isotrope as iso
from isotrope.cli import main
from isotrope.inputs import source_of
from isotrope.sources.dask import tree_total
from tests.oracles import assert_contract, exact_svd
from tests.stores import saved


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        yield client


def test_uneven_empty_and_unknown_chunks(client, cloud):
    rows = dask.array.from_array(cloud + 1e6, ((1, 0, 700, 3, 296, 500, 500), 6))
    chosen = rows[rows[:, 0] > 1e6]
    assert np.isnan(chosen.shape[0])
    fitted = iso.PCA(3).fit(chosen)
    assert_contract(fitted.singular_values_, exact_svd(chosen.compute())[0], "float64")
    scores = fitted.transform(chosen)
    assert isinstance(scores, dask.array.Array)
    assert_allclose(scores.compute(), fitted.transform(chosen.compute()), atol=1e-12)


def test_the_command_fits_files_on_the_cluster(client, cloud, monkeypatch):
    monkeypatch.setattr("isotrope.files.cluster._TASK_BYTES", 20_000)
    paths = [str(saved(part)) for part in np.split(cloud, [1500])]
    result = CliRunner().invoke(main, ["pca", *paths, "--scheduler", client.scheduler.address, "--json"])
    assert_contract(json.loads(result.stdout)["singular_values"], exact_svd(cloud)[0], "float64")


def test_a_file_that_changes_before_the_workers_read_it_is_an_error(client, cloud, monkeypatch):
    path = saved(cloud)

    def replaced_meanwhile(tasks):
        np.save(path, cloud[:100])
        return tree_total(tasks)

    monkeypatch.setattr("isotrope.sources.dask.tree_total", replaced_meanwhile)
    result = CliRunner().invoke(main, ["pca", str(path), "--scheduler", client.scheduler.address])
    assert "changed while it was being read" in result.stderr


def test_a_worker_that_dies_mid_fit_changes_nothing(client, cloud, tmp_path):
    marker = str(tmp_path / "died")

    def die_once(block, block_id=None):
        if block_id[0] == 5 and not os.path.exists(marker):  # noqa: PTH110
            os.mkdir(marker)  # noqa: PTH102
            os._exit(1)
        return block

    rows = dask.array.from_array(cloud, (200, 6)).map_blocks(die_once, meta=cloud[:0])
    assert_contract(iso.PCA().fit(rows).singular_values_, exact_svd(cloud)[0], "float64")
    assert (tmp_path / "died").exists()


@pytest.fixture
def in_process():
    with dask.config.set(scheduler="threads"):
        yield


def counted(rows, chunks):
    """Return a Dask array of some rows, and a list that grows whenever a chunk is read."""
    parts, reads = np.split(rows, chunks), []

    def read(index):
        reads.append(index)
        return parts[index]

    lazy = [dask.array.from_delayed(dask.delayed(read)(at), part.shape, rows.dtype) for at, part in enumerate(parts)]
    return dask.array.concatenate(lazy), reads


JOBS = {
    "gram": lambda x, model, folder: iso.PCA(2, solver="gram").fit(x),
    "ica": lambda x, model, folder: iso.ICA().fit(x),
    "scatter": lambda x, model, folder: iso.plot.scatter(model, x, ax=Figure().add_subplot()),
    "report": lambda x, model, folder: iso.report(model, x, folder / "page.html"),
}


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("job", JOBS)
def test_chunks_that_depend_on_all_others_are_read_once_a_pass(job, tmp_path):
    rows = np.random.default_rng(0).laplace(size=(600, 3))
    z, reads = counted(rows, 20)
    JOBS[job]((z - z.mean(0)) / z.std(0), iso.PCA(2).fit(rows), tmp_path)
    assert 20 <= len(reads) <= 3 * 20


@pytest.mark.usefixtures("in_process")
def test_rows_are_fetched_in_order_a_share_of_the_memory_at_a_time(cloud, monkeypatch):
    monkeypatch.setattr("isotrope.sources.dask.memory_bytes", lambda: 4 * cloud.nbytes)
    x, reads = counted(cloud, 20)
    blocks = source_of(x).blocks()
    first = next(blocks)
    assert len(reads) == 5
    assert_array_equal(np.vstack([block.read() for block in (first, *blocks)]), cloud)
    assert len(reads) == 20


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(("shape", "most_reads"), [((100, 5000), 10), ((1500, 300), 6), ((100, 20), 5)])
def test_unknown_lengths_take_the_route_of_known_ones(shape, most_reads):
    rows = np.random.default_rng(0).standard_normal(shape)
    x, reads = counted(rows, 5)
    unknown, known = x[x[:, 0] < 100], iso.PCA().fit(x)
    reads.clear()
    fitted = iso.PCA().fit(unknown)
    assert fitted.solver_.split(":")[0] == known.solver_.split(":")[0]
    assert_contract(fitted.singular_values_, exact_svd(rows)[0], "float64")
    assert len(reads) <= most_reads
    reads.clear()
    fitted.transform(unknown)
    assert not reads


def table_of(*parts):
    return dask.dataframe.from_map(lambda index: parts[index], range(len(parts)), meta=parts[0][:0])


@pytest.mark.usefixtures("in_process")
def test_partitions_are_matched_by_name(cloud):
    table = pd.DataFrame(cloud, columns=list("abcdef"))
    mixed = table_of(table[:700], table[700:][list("cafebd")])
    assert_allclose(iso.cov(mixed), np.cov(cloud.T))
    model = iso.PCA(2).fit(table)
    assert_allclose(model.transform(mixed).compute(), model.transform(table), atol=1e-12)
    with pytest.raises(iso.InputError, match='Only some partitions have "f", "g"'):
        iso.cov(table_of(table[:700], table[700:].rename(columns={"f": "g"})))
