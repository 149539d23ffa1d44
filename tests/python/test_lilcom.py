"""Against the lilcom package, both ways. It overwrites its input, so it is given copies."""

import json
from pathlib import Path

import lilcom as stock
import numpy as np
import pytest
from helpers import assert_same, python
from hypothesis import given
from hypothesis import strategies as some
from hypothesis.extra import numpy as some_numpy
from speech import fused_blob, log_mel, pack

import arraystash as st
from arraystash.compat import lilcom
from arraystash.compat.lhotse import LilcomChunkyReader


@some.composite
def arrays(draw, shapes=some_numpy.array_shapes(min_dims=1, max_dims=5, max_side=7)):  # noqa: B008
    shape = draw(shapes)
    rng = np.random.default_rng(draw(some.integers(0, 999)))
    values = rng.standard_normal(shape).cumsum(0).cumsum(-1) * draw(some.sampled_from([0, 1, 999]))
    values *= rng.random(shape) < draw(some.sampled_from([0.02, 0.5, 1]))
    return values.astype("f4")


def write_lca(blobs_of_arrays):
    """Gives the keys, and leaves a manifest."""
    keys, offset = [], 0
    for blobs in blobs_of_arrays:
        keys.append(",".join(map(str, [offset, *map(len, blobs)])))
        offset += sum(map(len, blobs))
    Path("x.lca").write_bytes(b"".join(b"".join(blobs) for blobs in blobs_of_arrays))
    stored = {"storage_type": "lilcom_chunky", "storage_path": "x.lca"}
    Path("x.jsonl").write_text("\n".join(json.dumps(stored | {"storage_key": k}) for k in keys))
    return keys


@given(arrays(), some.integers(-10, 4), some.booleans())
def test_we_decode_what_lilcom_encodes(array, tick_power, predicts):
    blob = stock.compress(array.copy(), tick_power, predicts)
    assert_same(lilcom.decompress(blob, lilcom="plain"), stock.decompress(blob))
    if np.abs(stock.decompress(blob) - array).max() < 2.0**tick_power:
        assert_same(lilcom.decompress(blob), stock.decompress(blob))
    assert lilcom.get_shape(blob) == array.shape


@given(arrays(), some.integers(-10, 20), some.booleans(), some.sampled_from(["f4", ">f8"]))
def test_lilcom_decodes_what_we_encode(array, tick_power, predicts, dtype):
    given = np.asfortranarray(array, dtype)
    blob = lilcom.compress(given, tick_power, predicts)
    decoded = stock.decompress(blob)
    assert np.array_equal(given, array)
    assert np.abs(decoded.astype("f8") - array).max() <= 2.0 ** (tick_power - 1)
    for arithmetic in "auto", "plain", "fused":
        assert_same(lilcom.decompress(blob, lilcom=arithmetic), decoded)


@given(some.data(), some.sampled_from([1, 3, 8, 13, 80]), some.integers(1, 3))
def test_blobs_side_by_side_give_the_same_bits(data, width, threads):
    shapes = some.tuples(some.integers(1, 60), some.just(width))
    matrices = data.draw(some.lists(arrays(shapes), min_size=3, max_size=40))
    blobs = [stock.compress(m.copy(), data.draw(some.sampled_from([-14, -5, 3]))) for m in matrices]
    write_lca([[blob] for blob in blobs])
    start = data.draw(some.integers(0, 9))
    batch, lengths = st.open("x.jsonl", threads=threads).batch(range(len(blobs)), start)
    for row, length, blob in zip(batch, lengths, blobs, strict=True):
        assert_same(row[:length], stock.decompress(blob)[start:])
        assert not row[length:].any()


def test_the_plain_c_kernels_agree():
    matrices = [log_mel(90, seed=seed) for seed in range(20)]
    write_lca([[fused_blob(m)[0] if i % 2 else stock.compress(m)] for i, m in enumerate(matrices)])
    code = "np.save('plain.npy', st.open('x.jsonl').batch(range(20))[0])"
    python(code, ARRAYSTASH_SIMD="scalar")
    assert_same(st.open("x.jsonl").batch(range(20))[0], np.load("plain.npy"))


def test_ours_are_smaller_on_smooth_features():
    assert len(lilcom.compress(log_mel(500), -5)) < len(stock.compress(log_mel(500), -5))


def test_either_arithmetic_gives_its_true_values_however_it_is_cropped():
    # The last chunk is too short to tell by itself.
    fused = [fused_blob(log_mel(rows, seed=rows)) for rows in (500, 500, 5)]
    plain = [stock.compress(log_mel(rows), -5) for rows in (500, 7)]
    assert not np.abs(stock.decompress(fused[0][0])).max() < 1e6
    assert not np.array_equal(stock.decompress(fused[2][0]), fused[2][1])
    truths = np.vstack([f[1] for f in fused]), np.vstack([stock.decompress(p) for p in plain])
    write_lca([[f[0] for f in fused], plain])
    for start, stop in (1001, None), (502, 505), (499, 1003), (0, None), (-3, -1):
        store = st.open("x.jsonl")
        for _ in range(2):
            for position, truth in enumerate(truths):
                assert_same(store.read(position, start, stop), truth[start:stop])
        batch, lengths = st.open("x.jsonl").batch([1, 0] * 4, start, stop)
        assert_same(batch[3, : lengths[3]], truths[0][start:stop])
    assert_same(st.open("x.jsonl", lilcom="fused")[0], truths[0])
    assert_same(st.open("x.jsonl", lilcom="plain").read(0, 1000), stock.decompress(fused[2][0]))


def test_a_fused_array_that_starts_with_silence():
    chunks = [fused_blob(np.zeros((500, 80), "f4")), fused_blob(log_mel(200))]
    write_lca([[blob for blob, _ in chunks]])
    assert_same(st.open("x.jsonl").read(0, 500), chunks[1][1])


def test_values_that_blow_up_both_ways_are_an_error():
    blob = pack([2, 0, 200, 255, 200, 255, *[1] * 40_000])
    with pytest.raises(st.CorruptError, match="either arithmetic"):
        lilcom.decompress(blob)


def test_a_crop_leaves_the_other_chunks_alone():
    matrix = log_mel(1700)
    blobs = [lilcom.compress(matrix[row : row + 500], -5) for row in range(0, 1700, 500)]
    (key,) = write_lca([[blob if i == 1 else bytes(len(blob)) for i, blob in enumerate(blobs)]])
    reader = LilcomChunkyReader("x.lca")
    assert_same(reader.read(key, 510, 1000), stock.decompress(blobs[1])[10:])
    with pytest.raises(st.CorruptError, match=f"x.lca.*at byte 0 .*{key}"):
        reader.read(key, 499, 1000)


def test_chunks_of_the_wrong_length_are_noticed():
    (key,) = write_lca([[lilcom.compress(log_mel(rows)) for rows in (499, 20)]])
    for stop in None, 10:
        with pytest.raises(st.CorruptError, match="chunk"):
            LilcomChunkyReader("x.lca").read(key, 0, stop)


@pytest.mark.parametrize(
    ("array", "words"),
    [
        ([1, np.nan], "NaN.*element 1"),
        ([-np.inf], "infinity"),
        ([1e300], "infinity.*float32"),
        ([0, 0, 1e9], "element 2.*out of range"),
        (np.zeros((0, 3)), "empty"),
        (3.0, "rank"),
        ([1j], "real"),
    ],
)
def test_what_it_cannot_hold_is_refused_by_name(array, words):
    with pytest.raises(ValueError, match=words):
        lilcom.compress(array)


def test_a_cut_or_padded_blob_is_refused():
    blob = stock.compress(log_mel(9, 5))
    for bad in [*(blob[:size] for size in range(len(blob))), blob + b"\0", b"M" + blob[1:]]:
        with pytest.raises(ValueError, match="lilcom blob"):
            lilcom.decompress(bad)
    with pytest.raises(TypeError):
        lilcom.decompress("text")
    with pytest.raises(st.LimitError, match="ARRAYSTASH_MAX_CHUNK_BYTES"):
        lilcom.decompress(pack([2, 0, 2**20, 0, 2**20, 0, 0]))
