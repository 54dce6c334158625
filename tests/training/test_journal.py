"""The journal against a list: whatever is written is read once, in order, from any row on."""

import numpy as np
import pytest

from drqv2.modes.real_time import journal
from drqv2.modes.real_time.journal import JournalReader, JournalWriter, Layout, Row
from drqv2.specs import ArraySpec, Spec

SPEC = Spec({"eye": ArraySpec((4, 4, 3), "uint8"), "arm": ArraySpec((2,), "float32")}, 3)
LAYOUT = Layout(SPEC, {"mood": ArraySpec((), "int32")})


def record(number):
    seen = {"eye": np.full((4, 4, 3), number % 256, np.uint8), "arm": np.float32([number, -1])}
    action = np.float32([number, 0, 0.1]) if number % 7 else None
    row = Row(number, seen, action, {"mood": np.int32(-number)}, [0.1, number], values={"a": 1})
    return LAYOUT.encoded(row)


def records_of(rows):
    return [LAYOUT.encoded(row) for row in rows]


@pytest.fixture(autouse=True)
def short_files(monkeypatch):
    monkeypatch.setattr(journal, "ROWS_PER_FILE", 5)


@pytest.mark.parametrize("seed", range(10))
def test_through_kills_and_pruning_no_row_is_lost_or_repeated(seed, tmp_path, caplog):
    random, written, saved = np.random.default_rng(seed), 0, 0
    for _ in range(6):
        reader = JournalReader(tmp_path, LAYOUT, saved)
        assert records_of(reader.rows()) == [record(n) for n in range(saved, written)]
        reader.set_damage_aside()
        writer, read = JournalWriter(tmp_path, LAYOUT, reader.row), written
        for _ in range(random.integers(14)):
            writer.write(record(written))
            written += 1
            if random.random() < 0.4:
                assert records_of(reader.rows()) == [record(n) for n in range(read, written)]
                read = written
            if random.random() < 0.2:
                reader.discard_before(saved := read)
                assert len(list(tmp_path.glob("*.rows"))) <= written - saved + 1
        if random.random() < 0.5:
            writer.close()
        elif writer._file:  # A kill leaves its zeros, and its reserve.
            writer._file.close()
        reader.close()
    assert not caplog.records


@pytest.mark.parametrize("damaged", [0, 3, 5, 11])
def test_a_damaged_row_is_reported_and_later_ones_are_never_mistaken(damaged, tmp_path, caplog):
    writer = JournalWriter(tmp_path, LAYOUT, 0)
    for number in range(12):
        writer.write(record(number))
    writer.close()
    path = tmp_path / f"{damaged // 5 * 5:012d}.rows"
    path.write_bytes(path.read_bytes().replace(record(damaged), record(damaged)[:-1] + b"?"))
    reader = JournalReader(tmp_path, LAYOUT, 0)
    assert len(reader.rows()) == damaged
    reader.set_damage_aside()
    assert f"Row {damaged} of" in caplog.text
    writer = JournalWriter(tmp_path, LAYOUT, damaged)
    for number in range(100, 107):
        writer.write(record(number))
        assert [row.episode for row in reader.rows()] == [number]
    writer.close()
    reader.close()


def test_a_file_that_a_kill_left_blank_does_not_hide_the_next_rows(tmp_path):
    (tmp_path / f"{0:012d}.rows").write_bytes(bytes(4096))
    reader = JournalReader(tmp_path, LAYOUT, 0)
    assert not reader.rows()
    reader.set_damage_aside()
    assert not reader.rows()  # As during the first reset.
    writer = JournalWriter(tmp_path, LAYOUT, 0)
    writer.write(record(0))
    assert records_of(reader.rows()) == [record(0)]
    writer.close()
    reader.close()
