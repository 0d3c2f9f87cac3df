"""A model file from anywhere gives a working model or an InputError, in bounded memory."""

import io
import json
import pickle
import struct
import zipfile
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import isotrope as iso
from isotrope.files.models.archive import MAX_JSON_BYTES, MAX_JSON_ITEMS, MAX_MODEL_BYTES
from isotrope.files.models.file import RESULTS, VERSION
from tests.memory import memory_under
from tests.models import KINDS, NEW, SAVED

AXES = "components.npy"
EVERY_VERSION = st.integers(1, VERSION)
EVERY_KIND = st.sampled_from([*KINDS, "batch-norm"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "model.npz"


@cache
def whole(kind="pca", version=VERSION):
    return (SAVED / f"v{version}" / f"{kind}.npz").read_bytes()


def entries_of(kind="pca", version=VERSION):
    archive = zipfile.ZipFile(io.BytesIO(whole(kind, version)))
    return {name: archive.read(name) for name in archive.namelist()}


def pack(path, entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return path


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def edited(old, new):
    text = entries_of()["model.json"].decode()
    assert old in text
    return {"model.json": text.replace(old, new)}


def assert_refused(path, message, megabytes=8):
    load, _ = iso.load, iso.PCA  # Their imports are no part of what loading takes.
    with memory_under(megabytes * 2**20), pytest.raises(iso.InputError, match=message) as refusal:
        load(path)
    assert str(path) in str(refusal.value)


def output(model, kind):
    return model(NEW.to_numpy()) if kind == "batch-norm" else model.transform(np.asarray(KINDS[kind][2]))


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", npy(np.eye(2)), pickle.dumps({})])
def test_another_kind_of_file_is_refused(content, path):
    path.write_bytes(content)
    assert_refused(path, "not a model file")


def test_a_folder_and_a_plain_npz_are_refused(path):
    assert_refused(path.parent, "a folder")
    np.savez(path, rows=np.eye(2))
    assert_refused(path, "no entry 'model.json'")


def test_a_newer_file_asks_for_an_upgrade_whatever_it_holds(path):
    header = json.dumps({"format": "isotrope-model", "version": VERSION + 1, "future": {}})
    assert_refused(pack(path, {"model.json": header}), f"newer isotrope.*version {VERSION + 1}.*Upgrade")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: edited('"kind": "pca"', '"kind": "os.system"'), "its kind, 'os.system', is unknown"),
        (lambda: edited('"n_components"', '"__class__"'), "has the option '__class__'"),
        (lambda: edited('"n_components": 3', '"solver": 3'), "solver must be one of"),
        (lambda: edited('"n_features": 6', '"n_features": 6000000000'), "n_features does not fit"),
        (lambda: edited('"n_features": 6', '"n_features": "6"'), "n_features is the wrong kind"),
        (lambda: edited('"a", "b", ', '"a", '), "feature_names or n_features does not fit"),
        (lambda: edited('"missing": "error"', '"missing": "mean"'), "has no fill_mean"),
        (lambda: edited('"dtype": "float64"', '"dtype": "object"'), "unknown type"),
        (lambda: edited('"parameters": {}', '"parameters": {"device": "cuda"}'), "does not take"),
        (lambda: edited('"parameters": {}', '"parameters": {"fit": 1}'), "does not take"),
        (lambda: edited('"divisor"', '"degrees"'), "has no divisor"),
        (lambda: {"model.json": "[" * 100_000}, "cannot be read"),
        (lambda: {AXES: npy(np.zeros((3, 7)))}, r"components has the shape \(3, 7\)"),
        (lambda: {AXES: npy(np.zeros((2, 6)))}, r"components has the shape \(2, 6\)"),
        (lambda: {AXES: npy(np.full((3, 6), np.nan))}, "components holds numbers of the wrong kind"),
        (lambda: {AXES: npy(np.array([print], dtype=object))}, "not an array of plain numbers"),
        (lambda: {AXES: npy(np.zeros((3, 6))).replace(b"(3, 6), }       ", b"(30000, 6000), }")}, "declares the shape"),
    ],
)
def test_parts_that_do_not_fit_are_named(change, message, path):
    assert_refused(pack(path, entries_of() | change()), message, megabytes=16)


def test_a_precision_that_cannot_fill_cells_is_refused(path):
    entries = entries_of("pca-em") | {"fill_precision.npy": npy(np.ones((6, 6)))}
    assert_refused(pack(path, entries), "fill_precision does not fit")


def test_a_compressed_entry_is_never_unpacked(path):
    assert_refused(pack(path, entries_of() | {AXES: npy(np.zeros(2**22))}, zipfile.ZIP_DEFLATED), "compressed")


def test_an_entry_cannot_declare_more_than_the_file_holds(path):
    content = bytearray(whole())
    struct.pack_into("<II", content, content.index(b"PK\1\2") + 20, 2**31, 2**31)
    path.write_bytes(content)
    assert_refused(path, "declare more bytes")


def test_a_long_list_of_entries_is_never_read(path):
    assert_refused(pack(path, {f"{at:0900}": b"" for at in range(3000)}), "list of entries", megabytes=1)


def test_a_file_past_the_limit_is_refused_unread(path):
    with path.open("wb") as sparse:
        sparse.write(whole())
        sparse.truncate(MAX_MODEL_BYTES + 1)
    try:
        assert_refused(path, "limit of 16 GiB")
    finally:
        path.unlink()


def test_a_header_past_its_limits_is_never_parsed(path):
    assert_refused(pack(path, {"model.json": b" " * (MAX_JSON_BYTES + 1)}), "limit of 64 MiB")
    assert_refused(
        pack(path, {"model.json": b"[" + b"[]," * MAX_JSON_ITEMS + b"0]"}), "limit of 2,100,000 items", megabytes=16
    )


def test_the_other_byte_order_gives_the_same_scores(path):
    entries = entries_of()
    for name in entries.keys() - {"model.json"}:
        array = np.load(io.BytesIO(entries[name]))
        entries[name] = npy(array.astype(array.dtype.newbyteorder()))
    assert_array_equal(output(iso.load(pack(path, entries)), "pca"), output(iso.load(pack(path, entries_of())), "pca"))


@settings(max_examples=300)
@given(EVERY_KIND, st.randoms(use_true_random=True))
def test_changed_or_lost_bytes_never_change_the_scores(path, kind, random):
    content = bytearray(whole(kind))
    # Half of the changes go to the list of entries, which no checksum covers.
    at = random.randrange(random.choice([0, content.index(b"PK\1\2")]), len(content))
    content[at : at + random.choice([1, 1, 1, 4, 0, len(content)])] = random.randbytes(random.choice([1, 1, 1, 4, 0]))
    path.write_bytes(content)
    try:
        model = iso.load(path)
    except iso.InputError:
        return
    assert_array_equal(output(model, kind), output(iso.load(pack(path, entries_of(kind))), kind))


def slots(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


ODD_VALUES = [None, True, 0, -1, 1, 7, 10**12, 10**400, 0.5, -1e308, "", "em", "cholesky", [], [[]], [1, 2], {}]
ODD_VALUES += [{"float": "nan"}, {"float": "inf"}, {"dtype": "int8"}, {"scalar": "uint8", "value": 300}, *RESULTS]


@settings(max_examples=700)
@given(EVERY_KIND, EVERY_VERSION, st.randoms(use_true_random=True))
def test_a_rewritten_file_works_or_is_refused(path, kind, version, random):
    entries = entries_of(kind, version)
    header = json.loads(entries.pop("model.json"))
    if random.random() < 0.7:
        (node, key), (other, other_key) = random.choices(list(slots(header)), k=2)
        node[key] = random.choice(ODD_VALUES) if random.random() < 0.8 else json.loads(json.dumps(other[other_key]))
    else:
        array = np.load(io.BytesIO(entries[name := random.choice(list(entries))]))
        odd = [array[:0], array[1:], array.T, array[None], array * 0, array * -1, array > 0, array.astype("f4")]
        entries[name] = npy(random.choice([*odd, np.full(array.shape, 1e300), np.array(1.0)]))
    try:
        model = iso.load(pack(path, entries | {"model.json": json.dumps(header)}))
        with np.errstate(all="ignore"):
            assert len(output(model, kind)) == len(NEW if kind == "batch-norm" else KINDS[kind][2])
    except iso.InputError:
        pass
