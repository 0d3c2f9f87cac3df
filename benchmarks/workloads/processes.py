"""Jobs that involve other processes: the command from start to end, and a Dask cluster."""

import compileall
import inspect
import json
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np

import isotrope as iso
from benchmarks import by_hand, data
from benchmarks.peers import exact_variances, variance_contest
from benchmarks.registry import workload
from tests.oracles import DATA, table

SCRIPT = """
import sys, json, gzip, numpy as np
{setup}
rows, k = {read}, {k}
print(json.dumps(dict(explained_variance={fit}.tolist())))
"""
SCRIPTS = {
    "NumPy by hand": {"setup": inspect.getsource(by_hand), "fit": "fit(rows, k)[0]"},
    "sklearn script": {"setup": "from sklearn.decomposition import PCA", "fit": "PCA(k).fit(rows).explained_variance_"},
}


def whole_process(path, read, rows, k):
    # pip has compiled the peers' modules to bytecode, and would compile ours in any install but an editable one.
    compileall.compile_dir(iso.__path__[0], quiet=1)

    def variances(*arguments):
        printed = subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout
        return np.array(json.loads(printed)["explained_variance"])

    peers = {
        name: partial(variances, "-c", SCRIPT.format(read=read, k=k, **parts), path) for name, parts in SCRIPTS.items()
    }
    ours = ("-m", "isotrope", "pca", path, "-k", str(k), "--json")
    return variance_contest(lambda: variances(*ours), peers, exact_variances(rows, k), rows.dtype)


@workload("23", "Whole process, `isotrope pca` on MNIST's file", 1.5, 4)
def command_on_images():
    path = data.EXAMPLES / data.IMAGES
    read = "np.frombuffer(gzip.open(sys.argv[1]).read(), np.uint8, offset=16).reshape(-1, 784).astype(np.float32)"
    return whole_process(path, read, data.images(path), 50)


@workload("23a", "Whole process, `isotrope pca` on a small CSV", 1.5, 8)
def command_on_a_table():
    return whole_process(
        DATA / "hald.csv", "np.loadtxt(sys.argv[1], delimiter=',', skiprows=1)", table("hald").to_numpy(), 2
    )


@workload("16", "Dask array, 400,000 x 256, k=20, 2 worker processes", 3, 50)
def cluster():
    import dask.array
    from dask_ml.decomposition import PCA
    from distributed import Client, wait

    rows = data.synthetic(400_000, 256)
    client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    chunks = [dask.array.from_delayed(client.scatter(part), part.shape, part.dtype) for part in np.split(rows, 10)]
    spread = dask.array.concatenate(chunks).persist()
    wait(spread)

    def summed():
        # A lambda travels by value, so the workers need not import the benchmark.
        sums = dask.delayed(lambda block: (block.T @ block, np.ones(len(block), block.dtype) @ block))
        return by_hand.fit_sums(dask.compute(*map(sums, spread.to_delayed().ravel())), len(rows), 20)[0]

    # dask-ml's other solvers are slower than its full one, or too approximate to count.
    peers = {
        "NumPy by hand": summed,
        "dask-ml full": lambda: PCA(20, svd_solver="full").fit(spread).explained_variance_,
    }
    contest = variance_contest(
        lambda: iso.PCA(20).fit(spread).explained_variance_, peers, exact_variances(rows, 20), rows.dtype
    )
    return replace(contest, close=client.close)
