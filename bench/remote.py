"""Random utterances from an S3 server on loopback, behind a proxy that delays each request."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lilcom
from lhotse.features.io import LilcomURLReader
from lhotse.utils import SmartOpen
from tests.python import loopback

import arraystash as st
from bench import audio, speech
from bench.harness import Comparison, Contender, Figure, compare, same_bits
from bench.speech import Array

BATCH = 256
UTTERANCES = 320
DELAY = 0.02
THREADS = 16
WORK = f"{BATCH} random utterances from S3, {DELAY * 1000:.0f} ms added to each request"


def same_lists(ours: list[Array], theirs: list[Array]) -> None:
    for pair in zip(ours, theirs, strict=True):
        same_bits(*pair)


def race(
    manifest: Path, bucket: str, keys: list[str], endpoint: str
) -> Iterator[Comparison | Figure]:
    client = loopback.s3_client(endpoint, max_pool_connections=THREADS)
    # One client for all of lhotse's reads, which is the quickest way to set it up.
    SmartOpen.transport_params = {"client": client}
    reader = LilcomURLReader(f"s3://{bucket}/feats")
    options = {"endpoint_url": endpoint, "key": loopback.KEY, "secret": loopback.SECRET}
    store = st.open(manifest, storage_options=options)

    def with_boto3(position: int) -> Array:
        found = client.get_object(Bucket=bucket, Key=f"feats/{keys[position]}")
        return lilcom.decompress(found["Body"].read())

    def against(
        peer: Contender, rounds: int, before: Callable[[], None] | None
    ) -> list[Comparison]:
        return compare(
            WORK,
            "utterances",
            BATCH,
            lambda ids: [cut["features"] for cut in store.read_many(ids)],
            [peer],
            lambda: [speech.rng.choice(len(keys), BATCH, replace=False).tolist()],
            check=same_lists,
            before_each=before,
            rounds=rounds,
        )

    # The check has opened its one connection, and a warm-up would take as long as a round.
    loop = Contender(
        "lhotse's `lilcom_url` in a loop", lambda ids: [reader.read(keys[i]) for i in ids], 15
    )
    yield from against(loop, 3, lambda: None)
    with ThreadPoolExecutor(THREADS) as pool:
        name = f"boto3 on {THREADS} threads + lilcom"
        yield from against(
            Contender(name, lambda ids: list(pool.map(with_boto3, ids)), 1.5), 5, None
        )


def run(folder: Path, sounds: Path | None) -> Iterator[Comparison | Figure]:
    if not loopback.find_program("weed"):
        yield Figure(WORK, "not measured: SeaweedFS is not installed", "15x; 1.5x", False)
        return
    loopback.isolate_from_aws()
    (folder / "server").mkdir()
    with loopback.seaweedfs(folder / "server") as server:
        matrices = audio.utterances(audio.log_mel(sounds, folder), UTTERANCES)
        SmartOpen.setup({"client": loopback.s3_client(server.endpoint)})
        url = f"s3://{server.bucket}/feats"
        manifest, cuts = speech.write_cuts(folder, "lilcom_url", matrices, url)
        keys = [cut.features.storage_key for cut in cuts]
        script = Path(loopback.__file__).with_name("proxy.py")
        command = [sys.executable, str(script), str(server.port), str(DELAY)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
            assert proxy.stdout
            endpoint = f"http://127.0.0.1:{int(proxy.stdout.readline())}"
            yield from race(manifest, server.bucket, keys, endpoint)
    SmartOpen.transport_params = None
