import re
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import ROOT, run, vecs_bytes, vectors

import arraystash as st


def example(name, *arguments):
    return run(sys.executable, ROOT / "examples" / name, *arguments).stdout


def test_the_demo_on_its_own_data():
    assert example("demo.py", "--megabytes", "4").count("equal to NumPy's") >= 5


@pytest.mark.parametrize("source", ["shards", "shards/*.npy", "x.fvecs", "x.npz", "m.safetensors"])
def test_the_demo_on_a_users_files(source):
    Path("shards").mkdir()
    np.save("shards/0.npy", vectors(50))
    np.save("shards/1.npy", vectors(9, dtype="f2"))
    Path("x.fvecs").write_bytes(vecs_bytes(vectors(7)))
    np.savez("x.npz", a=vectors(3), b=np.array("text"))
    safetensors.numpy.save_file({"a": vectors(3), "b": vectors(2, 5)}, "m.safetensors")
    assert "equal to NumPy's" in example("demo.py", source)


def test_the_demo_on_a_users_speech():
    with st.create("x.ark", codec="kaldi-2") as writer:
        writer["a"] = vectors(30)
    assert "32 utterances, kaldi-cm" in example("demo.py", "x.ark")


def test_the_demo_on_a_users_records_and_torch_checkpoint():
    with st.create("train.data") as writer:
        writer.append({"name": "a", "mel": vectors(30), "f0": np.ones(30)})
    assert "32 of 'mel'" in example("demo.py", "train")
    torch.save({"epoch": 1, "name": "x", "model": {"w": torch.ones(3)}}, "x.pt")
    assert "item after item" in example("demo.py", "x.pt")


def test_a_faiss_index_is_trained_and_filled():
    printed = example("faiss_ivf.py")
    assert "holds 100000 vectors" in printed
    assert float(re.search(r"([\d.]+)% of", printed)[1]) > 95


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/records.md", "docs/checkpoints.md"]
)
def test_the_code_in_the_docs(page):
    Path("shards").mkdir()
    np.save("shards/0.npy", vectors(1000))
    safetensors.numpy.save_file({"bias": vectors(5)}, "model.safetensors")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    run(sys.executable, "-c", "\n".join(blocks))
