"""Public files, written by many programs."""

import csv
import hashlib
import json
from pathlib import Path

import pytest

import arraystash as st
from arraystash.compat.lhotse import LilcomChunkyReader
from arraystash.compat.safetensors import DTYPE_MAPPING


def type_label(dtype):
    if dtype.names:
        return f"struct({','.join(f'{name}:{dtype[name]}' for name in dtype.names)})"
    return dtype.str[1:] if dtype.kind in "SU" else dtype.name


def test_every_numeric_array(samples):
    with open(samples / "tensors/expected.tsv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    pickled = {row["file"] for row in rows if row["dtype"] == "object"}
    rows = [row for row in rows if row["file"] not in pickled]
    assert len(rows) > 100
    for row in rows:
        array = st.open(samples / "tensors" / row["file"])[0 if row["key"] == "." else row["key"]]
        label = row["dtype"]
        if row["file"].endswith(".safetensors"):
            label = str(DTYPE_MAPPING[label][0]).removeprefix("torch.")
        found = (
            type_label(array.dtype),
            list(array.shape),
            hashlib.sha256(array.tobytes()).hexdigest(),
        )
        assert found == (label, json.loads(row["shape"]), row["sha256"]), row


def test_the_sharded_checkpoint(samples):
    folder = samples / "tensors/safetensors/sharded"
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    store = st.open(folder)
    assert {key: store.info(key).path for key in store} == {
        key: str(folder / name) for key, name in index["weight_map"].items()
    }


def test_faisss_own_config(samples):
    config = samples / "tensors/config/config_ssnpp.yaml"
    assert st.open(config).key(19) == "ssnpp_1B/19"
    with pytest.raises(FileNotFoundError, match="ssnpp_0000000000.npy"):
        st.open_table(config, key="ssnpp_1B")


def read_speech(name, key):
    if name.endswith(".lca"):
        return LilcomChunkyReader(name).read(key)
    if key in ("-", "fused", "plain"):
        return st.open(name, lilcom="plain" if key == "plain" else "auto")[0]
    key, _, field = key.partition("#")
    return st.open(name).read(key, field=field or None)


def test_every_speech_sample(samples, monkeypatch):
    monkeypatch.chdir(samples / "speech")
    _, *rows = (line.split("\t") for line in Path("expected.tsv").read_text().splitlines())
    assert rows
    for name, key, *expected in rows:
        array = read_speech(name, key)
        shape = "x".join(map(str, array.shape))
        assert [array.dtype.name, shape, hashlib.sha256(array).hexdigest()] == expected, (name, key)
