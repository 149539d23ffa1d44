"""With torch's own loaders, and under torchrun."""

import re

import numpy as np
import pytest
import torch
from helpers import ROOT, python, vectors
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import arraystash as st
from arraystash.torch import Dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*(set_vital|is not fork-safe)")
ROWS = vectors(30)


@pytest.fixture(autouse=True)
def _records(_in_empty_folder):
    with st.create("r.stash") as writer:
        for i, row in enumerate(ROWS):
            writer[f"k{i}"] = {"x": row, "id": i, "text": f"t{i}"}


@pytest.mark.parametrize(("workers", "start"), [(0, None), (2, "fork"), (1, "spawn")])
def test_a_data_loader(workers, start):
    sampler = st.Sampler(30, batch_size=4)
    loader = DataLoader(
        Dataset("r.stash"),
        batch_sampler=sampler,
        num_workers=workers,
        multiprocessing_context=start,
    )
    sampler.load_state_dict(sampler.state_dict() | {"epoch": 2, "cursor": 8})
    batches = list(loader)
    assert len(loader) == 8
    for batch, ids in zip(batches, list(sampler)[2:], strict=True):
        assert (batch["id"].tolist(), batch["text"]) == (ids, [f"t{i}" for i in ids])
        assert torch.equal(batch["x"], torch.from_numpy(ROWS[ids]))


def test_fields_transforms_and_tables():
    dataset = Dataset(st.open("r.stash"), fields=["id", "text"], transform=lambda item: [item])
    assert dataset[-1] == [{"id": 29, "text": "t29"}]
    assert dataset.__getitems__([2, 1]) == [dataset[2], dataset[1]]
    assert isinstance(Dataset("r.stash")[0]["x"], torch.Tensor)
    np.save("t.npy", ROWS)
    rows = Dataset(st.open_table("t.npy"))
    assert np.array_equal(torch.cat(list(DataLoader(rows, batch_size=7))), ROWS)
    assert np.array_equal(rows[-1], ROWS[-1])
    assert len(list(rows)) == len(list(dataset)) == 30
    with pytest.raises(TypeError, match="already open"):
        Dataset(rows.source, threads=1)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("steps", "next_epoch"), [(3, 1), (8, 1), (None, 2), (None, None)])
def test_a_stateful_data_loader(workers, steps, next_epoch):
    """With no `steps`, the state is saved after the loop."""

    def make(epoch):
        sampler = st.Sampler(30, batch_size=4)
        sampler.set_epoch(epoch or 0)
        return StatefulDataLoader(Dataset("r.stash"), batch_sampler=sampler, num_workers=workers)

    loader = make(1)
    for step, _ in enumerate(loader, 1):
        if step == steps:
            break
    resumed = make(next_epoch)
    resumed.load_state_dict(loader.state_dict())
    expected = list(make(next_epoch or 1).batch_sampler)
    assert [batch["id"].tolist() for batch in resumed] == expected[steps:]
    assert [batch["id"].tolist() for batch in resumed] == expected


def test_the_rank_comes_from_the_process_group(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "8")
    torch.distributed.init_process_group("fake", rank=2, world_size=3, store=FakeStore())
    try:
        sampler = st.Sampler(9, batch_size=1)
    finally:
        torch.distributed.destroy_process_group()
    assert (sampler.rank, sampler.world_size, len(sampler)) == (2, 3, 3)


def torchrun(*arguments):
    """Its store would listen on every address, so it is given one to share that is on loopback."""
    code = f"""
import socket, torch.distributed.run
listener = socket.create_server(("127.0.0.1", 0))
address, port = listener.getsockname()
store = torch.distributed.TCPStore(
    address, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach()
)
place = [f"--master-addr={{address}}", f"--local-addr={{address}}", f"--master-port={{port}}"]
script = [{str(ROOT / "examples/train.py")!r}, *{arguments}]
torch.distributed.run.main(["--nproc-per-node=2", *place, *script])
"""
    # torch would ask DNS for the names of its peers.
    return python(code, GLOO_SOCKET_IFNAME="lo", RES_OPTIONS="attempts:0")


def test_the_example_is_stopped_and_resumed():
    stopped = torchrun("run", "--stop-after", "25")
    assert "25 steps on 2 processes" in stopped
    assert "used 1 to 2 times" in stopped
    resumed = torchrun("run")
    assert "resuming epoch 1" in resumed
    assert "used 3 to 3 times" in resumed
    first, last = (float(re.search(r"loss is (.*)", text)[1]) for text in (stopped, resumed))
    assert last < first / 2


def test_a_snapshot_short_of_the_end_does_not_repeat_the_epoch():
    def loader():
        sampler = st.Sampler(40, batch_size=10)
        options = {"batch_sampler": sampler, "num_workers": 1, "snapshot_every_n_steps": 3}
        return sampler, StatefulDataLoader(range(40), **options)

    sampler, first = loader()
    list(first)
    saved = first.state_dict()
    sampler.set_epoch(1)
    expected = list(sampler)
    sampler, second = loader()
    second.load_state_dict(saved)
    sampler.set_epoch(1)
    assert [batch.tolist() for batch in second] == expected
