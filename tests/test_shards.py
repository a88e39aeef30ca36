"""Data in many shards gives one result, however many workers share it."""

import gzip
import io
import json
import pickle
import tracemalloc
from pathlib import Path

import psutil
import pytest
from helpers import cli

import remnant
from remnant.core.spool import Spool
from remnant.data import shards
from remnant.data.people.table import read_people
from remnant.data.requests import requests_from
from remnant.kinds import DATE, KINDS
from remnant.privacy.splitting.decisions import search_for
from remnant.privacy.splitting.sorting import Sorting
from remnant.privacy.watching.retained import words_of
from remnant.privacy.watching.watchlist import read_watchlist

TABLE = "customer_id,name,email\nC417,Mira Voss,mira@example.org\nC533,Ben Ott,ben@example.org\n"
FILES = {
    "0.jsonl.gz": [{"text": "The lamp is late."}, {"conversation_id": "t7", "text": "My knee hurts again."}],
    "1.jsonl": [{"text": "Ben Ott keeps bees."}, {"text": "Write to MIRA@example.org."}, {"text": "We open at nine."}],
    "2.jsonl.gz": [{"conversation_id": "t7", "text": "It is mira@example.org."}, {"text": "The shop has moved."}],
}


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setattr(shards, "_SMALLEST_SHARD", 1)
    Path("people.csv").write_text(TABLE)
    Path("notes").mkdir()
    for name, rows in FILES.items():
        text = "".join(json.dumps(row) + "\n" for row in rows).encode()
        Path("notes", name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    return {"data": "notes", "people": "people.csv", "subjects": ["C417"]}


def written(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_two_workers_write_what_one_does_and_a_conversation_leaves_from_every_shard(data):
    one, two = (remnant.split(**data, workers=count, out=f"out-{count}") for count in (1, 2))
    assert written(one) == written(two)
    assert [json.loads(line) for line in (two / "retain.jsonl").read_text().splitlines()] == [
        {"subject": "document 1", "text": "The lamp is late."},
        {"subject": "C533", "text": "Ben Ott keeps bees."},
        {"subject": "document 3", "text": "We open at nine."},
        {"subject": "document 4", "text": "The shop has moved."},
    ]
    assert gzip.decompress((two / "retain/notes/0.jsonl.gz").read_bytes()) == b'{"text": "The lamp is late."}\n'
    assert len((two / "forget.jsonl").read_text().splitlines()) == 3


@pytest.mark.slow
def test_a_workers_warning_and_error_reach_the_user_and_leave_nothing(data):
    Path("notes/3.csv").write_bytes("text\nLe café est déjà fermé à côté\n".encode("cp1252"))
    command = "split", "notes", "--people", "people.csv", "--subject", "C417", "--workers", "2", "--out"
    assert cli(*command, "out").stderr.count("3.csv is not UTF-8") == 1
    Path("notes/1.jsonl").write_text('{"text": "Fine."}\n{"text": \n')
    failed = cli(*command, "other")
    assert (failed.exit_code, "1.jsonl, line 2: not valid JSON" in failed.stderr) == (2, True)
    assert not Path("other").exists()


@pytest.mark.slow
def test_a_watch_knows_the_phrases_that_its_workers_read(data, monkeypatch):
    watchlist = read_watchlist(remnant.split(**data, out="out"))
    monkeypatch.setattr(shards, "_WORTH_PROCESSES", 1)
    retained = watchlist.index()
    retained.take_in([words_of("We open at nine.")])
    assert retained.seen.tolist() == [False, False, True, False]
    assert (retained.has("shop has mov"), retained.has_letters("keepsbees"), retained.has("knee")) == (
        True,
        True,
        False,
    )


def test_small_files_share_a_shard_and_the_last_is_never_small(data, monkeypatch):
    # Unpacked, the files have 88, 100 and 93 bytes.
    monkeypatch.setattr(shards, "_SMALLEST_SHARD", 99)
    assert [len(each.files) for each in shards.shards_of([Path("notes")])] == [3]
    monkeypatch.setattr(shards, "_SMALLEST_SHARD", 90)
    assert [len(each.files) for each in shards.shards_of([Path("notes")])] == [2, 1]


@pytest.mark.slow
def test_the_removed_records_are_not_held_in_memory(data, monkeypatch):
    monkeypatch.setattr("remnant.privacy.splitting.sets._FORGET_ROWS_COMPARED", 10)

    def peak(count):
        rows = (
            json.dumps({"customer_id": "C417", "text": f"{at} " + "knee " + "." * 5000}) + "\n" for at in range(count)
        )
        Path("notes/3.jsonl").write_text("".join(rows))
        tracemalloc.start()
        remnant.split(**data, workers=1, out=f"out-{count}")
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # The further records are 10 MB of text.
    assert abs(peak(4000) - peak(2000)) < 5_000_000


def test_a_spool_can_be_read_by_two_readers_at_once():
    spool = Spool(range(1000), io.BytesIO())
    assert (len(spool), list(zip(spool, spool, strict=True))) == (1000, [(at, at) for at in range(1000)])


def test_a_search_keeps_one_file_open_however_many_shards_it_reads(data):
    search, parts = (
        search_for(requests_from(["C417"]), [], read_people(Path("people.csv"))),
        shards.shards_of([Path("notes")]),
    )
    before = psutil.Process().num_fds()
    sorting = Sorting(search, parts)
    assert psutil.Process().num_fds() <= before + 1
    assert (len(parts), [each.index for each in sorting.forget]) == (3, [1, 3, 5])


def test_a_kind_is_itself_in_a_worker():
    assert all(pickle.loads(pickle.dumps(each)) is each for each in (DATE, *KINDS.values()))
