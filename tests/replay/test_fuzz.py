"""Truncated and altered files give the right data or a clear error, in bounded memory and time."""

import contextlib
import io
import os
import random
import shutil
import signal
import tracemalloc
import zipfile

import numpy as np
import pytest

from drqv2.errors import DamagedFileError, UserError
from drqv2.replay.sampler import Sampler
from drqv2.replay.store import writer
from drqv2.replay.store.inspection import check_chunks
from drqv2.replay.store.reading import Store
from drqv2.runs.checkpoints import Checkpoints
from drqv2.specs import BatchSpec
from drqv2.storage.archive import open_archive
from tests.support.stores import filled


@contextlib.contextmanager
def capped(megabytes=20, seconds=20):
    previous = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("It took too long."))
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 10**6
    finally:
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def mutate(data, chance):
    # The end holds the zip's directory, where a wrong number can do the most harm.
    at = chance.randrange(len(data)) if chance.random() < 0.7 else -chance.randrange(1, 800)
    at, span = at % len(data), chance.choice([1, 2, 4, 8, 200])
    return chance.choice(
        [
            data[:at],
            data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :],
            data[:at] + chance.choice([b"\0", b"\xff", b"9"]) * span + data[at + span :],
            data[:at] + chance.randbytes(span) + data[at + span :],
            data[:at] + chance.randbytes(span) + data[at:],
            data[:at] + data[at + span :],
        ]
    )


def fuzz(path, read, rounds):
    """Returns how many of the mutants were refused."""
    original, expected, chance, refusals = path.read_bytes(), read(), random.Random(0), 0
    for _ in range(rounds):
        path.write_bytes(mutate(original, chance))
        with capped():
            try:
                found = read()
            except UserError as error:
                assert path.name in str(error)
                refusals += 1
                continue
        np.testing.assert_equal(found, expected)
    return refusals


@pytest.mark.parametrize("rounds", [100, pytest.param(1500, marks=pytest.mark.full)])
class TestReaders:
    @pytest.mark.parametrize("name", ["store.json", "chunk-000000000100.npz"])
    def test_store(self, name, rounds, tmp_path, monkeypatch):
        monkeypatch.setattr(writer, "_DICTIONARY_ROWS", (100,))
        filled(tmp_path, steps=200, streams=2)[0].close()

        def read():
            verdicts = [error for _, error in check_chunks(tmp_path) if error]
            try:
                with contextlib.closing(Store(tmp_path)) as store:
                    assert store._chunks[0][1].codecs["pixels"].dictionary
                    images = store.observations("pixels", np.arange(store.rows.stop))
                    batch = Sampler(store, BatchSpec(200, 3), 3, 200, 0).sample(0, 200)
                    return images, batch, store.manifest.source
            except DamagedFileError:
                assert verdicts, "verify missed what reading found"
                raise

        assert fuzz(tmp_path / name, read, rounds) > 0.7 * rounds

    @pytest.mark.parametrize("kind", ["state", "policy"])
    def test_checkpoint(self, kind, rounds, tiny_run, tmp_path):
        path = tmp_path / f"{kind}-0000000400.npz"
        shutil.copy(tiny_run / "checkpoints" / path.name, path)
        assert fuzz(path, lambda: Checkpoints(tmp_path).load(kind, 400), rounds) > 0.6 * rounds


def array_bytes(descr, shape, data=b""):
    header = io.BytesIO()
    layout = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, layout)
    return header.getvalue() + data


@pytest.mark.parametrize(
    ("version", "member", "compression", "message"),
    [
        (1, ("<f8", (10**12,), 8), zipfile.ZIP_STORED, "disagrees with its size"),
        (1, ("|O", (1,), 8), zipfile.ZIP_STORED, "plain numbers"),
        (1, ("|u1", (10**8,), 10**8), zipfile.ZIP_DEFLATED, "is compressed"),
        (2, ("|u1", (1,), 1), zipfile.ZIP_STORED, "Upgrade drqv2"),
    ],
)
def test_well_formed_archives_that_must_not_load(version, member, compression, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("header.json", f'{{"format_version": {version}}}')
        archive.writestr("x.npy", array_bytes(*member[:2], bytes(member[2])), compression)
    with (
        capped(),
        pytest.raises(UserError, match=message),
        open_archive(tmp_path / "a.npz") as file,
    ):
        file.array("x")


def test_another_stores_chunk_is_refused(tmp_path):
    for seed in range(2):
        filled(tmp_path / str(seed), steps=20, seed=seed)[0].close()
    shutil.copy(tmp_path / "1/chunk-000000000000.npz", tmp_path / "0")
    with pytest.raises(DamagedFileError, match="not the chunk that the store lists"):
        Store(tmp_path / "0")


def test_a_chunk_cut_short_while_open_is_named(tmp_path):
    store, _ = filled(tmp_path, steps=20)
    os.truncate(tmp_path / "chunk-000000000000.npz", 10)
    with pytest.raises(DamagedFileError, match=r"chunk-000000000000\.npz is damaged: it is cut"):
        store.observations("pixels", np.arange(5))
