import faiss
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

import isotrope as iso
from isotrope.methods import search
from tests.models import KINDS, ROWS, fit

rng = np.random.default_rng(0)
QUERIES, DOCUMENTS = np.split(normalize(rng.standard_normal((900, 32)) / np.arange(2, 34) ** 0.5 + 0.1), [300])
PCA = iso.PCA(16).fit(DOCUMENTS)


def nearest(documents, queries=None):
    return NearestNeighbors(n_neighbors=10, metric="cosine").fit(documents).kneighbors(queries)[1]


def overlap(found, wanted):
    return (wanted[:, :, None] == found[:, None, :]).any(axis=2).mean()


def test_recall_is_that_of_scikit_learns_search(monkeypatch):
    monkeypatch.setattr(search, "_PAIRS", 40_000)  # Several batches.
    documents, queries = PCA.transform(DOCUMENTS), PCA.transform(QUERIES)
    found, wanted = nearest(documents, queries), nearest(DOCUMENTS, QUERIES)
    assert iso.recall(PCA, DOCUMENTS, QUERIES) == pytest.approx(overlap(found, wanted))
    assert iso.recall(PCA, DOCUMENTS, QUERIES, relevant=wanted[:, 3]) == pytest.approx(overlap(found, wanted[:, [3]]))
    assert iso.recall(PCA, DOCUMENTS) == pytest.approx(overlap(nearest(documents), nearest(DOCUMENTS)))


@pytest.mark.parametrize("bits", [8, 4, 1])
def test_recall_in_few_bits_is_that_of_a_faiss_index(bits):
    if bits == 1:
        codes = faiss.IndexLSH(16, 16, False)
    else:
        codes = faiss.index_factory(16, f"L2norm,SQ{bits}", faiss.METRIC_INNER_PRODUCT)
    index = faiss.IndexPreTransform(iso.as_faiss(PCA), codes)
    index.train(DOCUMENTS)
    index.add(DOCUMENTS)
    found = overlap(index.search(QUERIES, 10)[1], nearest(DOCUMENTS, QUERIES))
    # faiss breaks ties by order, and its steps are offset from ours by half of one.
    assert iso.recall(PCA, DOCUMENTS, QUERIES, bits=bits) == pytest.approx(found, abs=0.015)


def test_copies_of_a_document_cost_no_recall_and_order_does_not_matter():
    copies = np.repeat(DOCUMENTS[:100], 7, axis=0)
    assert iso.recall(iso.PCA(center=False).fit(DOCUMENTS), copies, QUERIES) == pytest.approx(1)
    forwards, backwards = (iso.recall(None, DOCUMENTS[::step], QUERIES, bits=1) for step in (1, -1))
    assert forwards == pytest.approx(backwards)


def test_codes_that_are_all_the_same_find_neighbours_by_chance():
    assert iso.recall(None, np.abs(DOCUMENTS), QUERIES, bits=1) == pytest.approx(10 / len(DOCUMENTS))


def test_documents_that_tie_for_the_last_places_make_up_for_no_better_ones():
    # Five documents match, and the 95 others tie. The fit tells none of those five apart, so finds a tenth of them.
    documents = np.eye(100)
    blind = iso.PCA(1, center=False).fit(documents[[99, 99]])
    assert iso.recall(blind, documents, documents[:5].sum(axis=0, keepdims=True)) == pytest.approx((5 + 0.5) / 10)


def test_recall_takes_any_container(tmp_path):
    np.save(tmp_path / "documents.npy", DOCUMENTS)
    expected = pytest.approx(iso.recall(PCA, DOCUMENTS, QUERIES))
    assert iso.recall(PCA, tmp_path / "documents.npy", torch.tensor(QUERIES)) == expected
    assert iso.recall(PCA, iter(np.split(DOCUMENTS, 3)), QUERIES.tolist()) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"bits": 2}, "one of 32, 8, 4, 1"),
        ({"neighbors": 600}, "from 1 to 599"),
        ({"relevant": [0]}, "pass the queries"),
        ({"queries": QUERIES[:2], "relevant": [0, 600]}, "from 0 to 599 for each of the 2"),
        ({"queries": QUERIES[:0]}, "no queries"),
        ({"queries": QUERIES[:, :5]}, "5 features"),
        ({"queries": QUERIES * np.nan}, "Row 0 of the queries"),
        ({"model": iso.PCA(2).fit(ROWS), "documents": ROWS.iloc[:, ::-1]}, "out of order"),
    ],
)
def test_recall_refuses(given, message):
    with pytest.raises(iso.InputError, match=message):
        iso.recall(**{"model": PCA, "documents": DOCUMENTS} | given)


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"pca-em", "pca-mean"}))
def test_a_saved_faiss_index_applies_the_estimator(kind, tmp_path):
    model, new = fit(kind)
    new, path = np.asarray(new, "float32"), str(tmp_path / "index")
    scores = model.transform(new)
    faiss.write_index(faiss.IndexPreTransform(iso.as_faiss(model), faiss.IndexFlatL2(scores.shape[1])), path)
    index = faiss.read_index(path)
    index.add(new)
    assert_allclose(index.index.reconstruct_n(0, len(new)), scores, atol=2e-4)


def test_what_one_float32_layer_cannot_do_is_said():
    with pytest.warns(iso.IsotropeWarning, match='missing="mean"'):
        iso.as_faiss(fit("pca-mean")[0])
    with pytest.raises(iso.InputError, match="out of the range of float32"):
        iso.as_faiss(iso.Whitening().fit(ROWS * 1e-60))


def test_a_saved_sentence_transformer_ends_with_the_estimator(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Normalize, StaticEmbedding
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({str(word): word for word in range(100)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    words = StaticEmbedding(tokenizer, DOCUMENTS[:100].astype("float32"))
    encoder = SentenceTransformer(modules=[words, Normalize()], device="cpu")
    texts = [" ".join(map(str, row)) for row in np.random.default_rng(0).integers(100, size=(80, 3))]
    model = iso.Whitening("pca", 8, power=0.25).fit(vectors := encoder.encode(texts))

    encoder.append(iso.as_sentence_module(model)).save(str(tmp_path), create_model_card=False)
    loaded = SentenceTransformer(str(tmp_path), device="cpu", local_files_only=True)
    assert loaded.get_embedding_dimension() == 8
    assert_allclose(loaded.encode(texts), model.transform(vectors), atol=1e-5)
    assert_array_equal(loaded.encode(texts), encoder.encode(texts))
    assert "isotrope" not in (tmp_path / "modules.json").read_text()


def test_recall_reads_the_rows_as_the_model_does():
    square = DOCUMENTS[:32]
    turned = iso.PCA(4, feature_axis=0).fit(square.T)
    assert iso.recall(turned, square.T) == iso.recall(iso.PCA(4).fit(square), square)
    with pytest.raises(iso.InputError, match="last axis"):
        iso.as_faiss(turned)
    gappy = np.insert(DOCUMENTS, 3, np.nan, axis=1)
    with pytest.warns(iso.IsotropeWarning, match="no values"):
        fitted = iso.PCA(16, missing="drop").fit(gappy)
    assert iso.recall(fitted, gappy) == pytest.approx(iso.recall(PCA, DOCUMENTS))
