"""The rows that need a CUDA card. They have a table of their own, and need none of the other rows' peers.

Usage: python -m benchmarks.workloads.gpu
"""

import numpy as np
import torch

import isotrope as iso
from benchmarks import page
from benchmarks.registry import Contest, Workload
from benchmarks.timing import race
from tests.oracles import assert_contract

HEIGHT, WIDTH, COUNT = 1_000_000, 1024, 256
START = "<!-- generated on a GPU -->\n"
# How far a peer's variances may be from exact for its time to count.
PEER_TOLERANCE = 1e-3


def made_rows():
    torch.manual_seed(0)
    rows = torch.randn(HEIGHT, WIDTH, device="cuda") * torch.arange(1, WIDTH + 1, device="cuda") ** -0.7
    return rows @ torch.linalg.qr(torch.randn(WIDTH, WIDTH, device="cuda"))[0]


def exact_variances(rows):
    mean = sum(part.double().sum(0) for part in rows.split(2**16)) / len(rows)
    scatter = sum((deviations := part.double() - mean).T @ deviations for part in rows.split(2**16))
    return np.linalg.eigvalsh(scatter.cpu().numpy())[::-1][:COUNT] / (len(rows) - 1)


def against(name, peer):
    """Everyone finds the axes too, and returns the variances on the host, which waits for the card."""
    rows = made_rows()
    exact = exact_variances(rows)
    return Contest(
        lambda: iso.PCA(COUNT).fit(rows).explained_variance_,
        {name: lambda: peer(rows)[:COUNT].cpu().numpy()},
        lambda found: assert_contract(np.sqrt(found), np.sqrt(exact), np.float32),
        lambda found: np.allclose(found, exact, rtol=PEER_TOLERANCE, atol=0),
    )


def by_svd(rows):
    return torch.linalg.svd(rows - rows.mean(0), full_matrices=False)[1] ** 2 / (len(rows) - 1)


def by_covariance(rows):
    return torch.linalg.eigh(torch.cov(rows.T))[0].flip(0)


ROWS = [
    Workload("24", "1,000,000 x 1,024 on the card, k=256", 10, 20, lambda: against("`torch.linalg.svd`", by_svd)),
    Workload("24a", "The same", 1, 2, lambda: against("`torch.cov` with `eigh`", by_covariance)),
]


def main():
    lines = [page.measured(row, *race(row.prepare(), rounds=4))[: page.RESULT + 1] for row in ROWS]
    setup = f"{torch.cuda.get_device_name()}; torch {torch.__version__}."
    text = f"{setup}\n\n{page.markdown(page.HEADER[: page.RESULT + 1], lines)}"
    print(text)
    page.replace_generated(page.DOCS / "speed.md", text, START)


if __name__ == "__main__":
    main()
