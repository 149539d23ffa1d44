"""Against h5py, which shares the process."""

import concurrent.futures
import multiprocessing
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import assert_same, random_array, vectors
from hypothesis import given
from hypothesis import strategies as some
from hypothesis.extra import numpy as some_numpy

import arraystash as st
from arraystash.compat.lhotse import NumpyHdf5Writer

WRITABLE = ["?", "i1", "<u2", "<i8", "<f2", "<f4", "<f8", "<c8", "S3"]
DTYPES = [*WRITABLE, ">i4", ">f8", [("a", "u1"), ("b", ">f4", (2,))]]
LAYOUTS = [{}, {"chunks": True}, {"compression": "gzip", "shuffle": True, "fletcher32": True}]
shapes = some_numpy.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=9)
bounds = some.none() | some.integers(-9, 9)


@given(
    some.sampled_from(DTYPES),
    shapes,
    some.sampled_from(LAYOUTS),
    some.sampled_from([{}, {"libver": ("v110", "v110")}, {"userblock_size": 512}]),
    some.tuples(bounds, bounds),
)
def test_we_read_what_h5py_writes(dtype, shape, layout, options, rows):
    array = random_array(dtype, shape)
    with h5py.File("x.h5", "w", **options) as file:
        file.create_dataset("a/b/é", data=array, **(layout if array.size and shape else {}))
        file.create_dataset("unwritten", (2, 3), "i2", fillvalue=7)
    for source in "x.h5", Path("x.h5").read_bytes():
        with st.open(source) as store:
            assert list(store) == ["a/b/é", "unwritten"]
            assert_same(store["a/b/é"], array)
            assert_same(store["unwritten"], np.full((2, 3), 7, "i2"))
            if shape:
                assert_same(store.read(0, *rows), array[slice(*rows)])


@given(some.sampled_from(WRITABLE), shapes)
def test_h5py_reads_what_we_write(dtype, shape):
    array = random_array(dtype, shape)
    for mode, key in ("w", "a/b"), ("a", "c"):
        with st.create("x.h5", mode) as writer:
            writer[key] = array
    with h5py.File("x.h5") as file:
        for key in "a/b", "c":
            assert_same(file[key][...], array)


@pytest.fixture
def rows():
    with h5py.File("x.h5", "w") as file:
        file["plain"] = vectors(50_000)
        file.create_dataset("packed", data=vectors(50_000), compression="gzip")
        file["words"] = ["a", "bc"]
        file["outside"] = h5py.ExternalLink("other.h5", "x")
    return vectors(50_000)


def test_datasets_are_tables(rows):
    ids = [49_999, 3, 3, 20_000]
    for key in "plain", "packed":
        assert_same(st.open_table("x.h5", key=key).take(ids, dtype="f8"), rows[ids].astype("f8"))
    assert not st.open("x.h5").view("plain").flags.writeable


def test_strings_are_text_and_other_files_are_not_followed(rows):
    store = st.open("x.h5")
    assert "outside" not in store
    with h5py.File("x.h5") as file:
        assert store["words"] == file["words"].asstr()[:].tolist()


def test_threads_and_forks_beside_h5py(rows):
    store = st.open("x.h5")

    def check(row):
        with h5py.File("x.h5") as file:
            assert_same(store.read("packed", row, row + 9), file["plain"][row : row + 9])

    def in_child():
        assert_same(store["packed"], rows)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        checks = pool.map(check, range(0, 40_000, 500))
        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        child.join(60)
        list(checks)
    assert child.exitcode == 0


def test_damage_is_named_and_nothing_is_printed(rows, capfd):
    with h5py.File("x.h5") as file:
        offset = file["packed"].id.get_chunk_info(0).byte_offset
    with open("x.h5", "r+b") as file:
        file.seek(offset + 9)
        file.write(bytes(99))
    with pytest.raises(st.CorruptError, match='x.h5.*"packed"'):
        st.open("x.h5")["packed"]
    os.truncate("x.h5", offset)
    with pytest.raises(st.CorruptError, match="x.h5.*truncated"):
        st.open("x.h5")
    assert capfd.readouterr() == ("", "")


def test_names_beyond_ascii_and_h5pys_lock():
    with st.create("new.h5") as writer:
        writer["plain"] = writer["é/歌"] = np.arange(3)
    with h5py.File("new.h5", "a") as file:
        assert_same(file["é/歌"][:], file["plain"][:])
        with pytest.raises(OSError, match="another writer"):
            NumpyHdf5Writer("new.h5", mode="a")


def test_what_hdf5_would_change_is_refused():
    with st.create("new.h5") as writer:
        for name in "/a", "a//b", "./a", "a/./b":
            with pytest.raises(ValueError, match="would not keep"):
                writer[name] = np.arange(3)
        with pytest.raises(st.UnsupportedError, match="f16"):
            writer["long"] = np.ones(2, np.longdouble)


def test_a_compound_type_with_gaps():
    dtype = {"names": ["a", "b"], "formats": ["u1", "f4"], "offsets": [1, 4], "itemsize": 12}
    array = np.arange(5).astype(dtype)
    with h5py.File("x.h5", "w") as file:
        file["x"] = array
    found = st.open("x.h5")["x"]
    assert (found.dtype, found.tolist()) == (array.dtype, array.tolist())
