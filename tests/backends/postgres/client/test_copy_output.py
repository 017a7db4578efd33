"""Sorting COPY's messages, wherever the socket's reads happen to cut them."""

import random
import struct
from functools import partial

import asyncpg
import pytest

from airsql.backends.postgres.client import driver
from airsql.backends.postgres.client.copy_output import SPARE, CopyOutput
from airsql.backends.postgres.copy import skimming
from airsql.backends.postgres.copy.skimming import skim


def message(kind, content=b""):
    return kind + struct.pack(">I", 4 + len(content)) + content


STAND_IN = message(b"d", b"\0")
NOTICE = message(b"N", b"SINFO\0Mseen\0\0")
ENDINGS = [message(b"c") + message(b"C", b"COPY 1\0"), message(b"E", b"SERROR\0Mfailed\0\0")]
READY = message(b"Z", b"T")


class Driver:
    def __init__(self):
        self.received = bytearray()

    def admits(self, size):
        return True

    def deliver(self, data):
        self.received += data


def content(chance):
    """Return bytes that often spell messages of their own."""
    parts = [b"d", b"\0", b"d\0\0\0", message(b"d"), message(b"d", b"d\0"), NOTICE, *ENDINGS, b"x" * 1500]
    return b"".join(chance.choices(parts, [8, 8, 8, 8, 8, 2, 2, 2, 1], k=chance.randrange(5)))


def taken(output):
    data, begins, ends = output.take()
    assert not ends or len(data) >= ends[-1] + SPARE
    return [bytes(data[begin:end]) for begin, end in zip(begins, ends, strict=True)]


def feed(output, stream, read_size):
    position = 0
    while position < len(stream):
        room = output.get_buffer(-1)
        piece = stream[position : position + min(read_size(), len(room))]
        room[: len(piece)] = piece
        output.buffer_updated(len(piece))
        position += len(piece)
        yield


@pytest.mark.parametrize("finder", [None, skim], ids=["loop", "skim"])
def test_rows_are_kept_and_every_other_message_is_passed_on_in_order(monkeypatch, finder):
    monkeypatch.setattr(skimming, "_FEW", 21)
    for seed in range(60):
        chance = random.Random(seed)
        rows = [content(chance) for _ in range(chance.choice([0, 1, 30, 1500]))]
        rows += [b"d\0" * 200_000] * (seed % 10 == 0)
        others = [NOTICE, message(b"S", b"TimeZone\0UTC\0")]
        share = chance.choice([0, 0.01, 0.5])
        between = [chance.choice(others) * (chance.random() < share) for _ in rows]
        first, last = message(b"H", bytes(3)), chance.choice(ENDINGS) + READY
        stream = b"".join([first, *map(bytes.__add__, (message(b"d", row) for row in rows), between), last])
        output, kept = CopyOutput(behind := Driver(), chance.choice([1, 1 << 18])), []
        output.skim = finder
        for _ in feed(output, stream, partial(chance.choice, [1, 2, 5, 9, 100, 8192, 1 << 20])):
            kept += taken(output) if chance.random() < 0.2 else []
        assert kept + taken(output) == rows, seed
        assert behind.received.replace(STAND_IN, b"") == b"".join([first, *between, last]), seed


@pytest.mark.parametrize("sizes", [[4], [0, 9, 90], [5] * 50 + [2000]], ids=["even", "mixed", "skewed"])
def test_most_rows_are_skimmed_on_both_sides_of_a_notice(sizes):
    chance = random.Random(0)
    rows = [message(b"d", b"x" * chance.choice(sizes)) for _ in range(20_000)]
    stream = b"".join([*rows[:10_000], NOTICE, *rows[10_000:]])
    runs = skim(memoryview(stream), 0, len(stream) // len(rows))
    ranges = [zip(*(memoryview(side).cast("q") for side in run), strict=True) for run in runs.values()]
    found = [stream[begin - 5 : end] for run in ranges for begin, end in run]
    assert set(found) <= set(rows)
    assert len(found) > 0.75 * len(rows)


def test_a_row_that_holds_the_bytes_of_other_rows_stays_one_row():
    rows = [b"x" * 4] * 5000 + [message(b"d", b"y" * 4) * 5000] + [b"z" * 4] * 5000
    output = CopyOutput(Driver(), 1 << 20)
    output.skim = skim
    list(feed(output, b"".join(message(b"d", row) for row in rows), partial(next, iter([90]), 1 << 20)))
    assert taken(output) == rows


def test_a_long_row_after_short_ones_is_not_searched_or_moved_at_every_read():
    rows, searched = [b"x"] * 5000 + [bytes(20 << 20), b"y"], []
    output = CopyOutput(Driver(), 1 << 16)
    output.skim = lambda data, start, size: searched.append(len(data[start:])) or skim(data, start, size)
    reads = feed(output, b"".join(message(b"d", row) for row in rows), lambda: 1 << 14)
    assert len({len(output.get_buffer(-1).obj) for _ in reads}) <= 2
    assert sum(searched) < 1 << 17
    assert taken(output) == rows


def test_notices_without_rows_do_not_pile_up():
    output = CopyOutput(behind := Driver(), 1 << 16)
    notices = message(b"N", bytes(1000)) * 5000
    assert max(len(output.get_buffer(-1).obj) for _ in feed(output, notices, lambda: 7000)) < 1 << 18
    assert behind.received == notices


async def test_a_copy_that_is_given_up_midway_leaves_a_connection_that_answers(pg):
    async def give_up(_):
        raise LookupError

    connection = await asyncpg.connect(pg.dsn)
    endless = "SELECT repeat('x', 999) FROM (SELECT generate_series(1, 1000000000)) g"
    with pytest.raises(LookupError), driver.copy_output(connection, 1 << 20):
        await connection.copy_from_query(endless, output=give_up)
    assert await connection.fetchval("SELECT 7", timeout=10) == 7
    await connection.close()
