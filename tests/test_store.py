import sqlite3
from contextlib import closing

import pytest
from helpers import cli

import remnant
from remnant.core.store import Store, purge_owned

PRIVATE = b"Ada lives in Alder Bay. "


def fill(store):
    entries = {store.key(number): PRIVATE * (1 + 40 * number) for number in range(30)}
    store.put_many(entries.items())
    return entries


def on_disk(store):
    return b"".join(path.read_bytes() for path in store.path.parent.iterdir())


def test_a_purge_leaves_no_byte_of_any_entry_and_an_open_store_carries_on(store):
    entries = fill(store)
    with closing(sqlite3.connect(store.path)) as careless:
        careless.executescript("PRAGMA secure_delete = OFF; DELETE FROM entries WHERE rowid > 20;")
    assert on_disk(store).count(PRIVATE) > sum(1 + 40 * number for number in range(20)), "deleted rows linger"
    shown = cli("store").stdout
    assert str(store.path) in shown and "Entries  20" in shown

    assert "Entries  0" in cli("store", "purge").stdout
    assert not any(trace in on_disk(store) for trace in (PRIVATE, *entries))
    store.put(b"key", b"value")
    assert remnant.store_status().entries == 1


def test_showing_or_purging_no_store_makes_none(tmp_path, monkeypatch):
    monkeypatch.setenv("REMNANT_CACHE", str(tmp_path / "absent"))
    assert [cli("store", *action).exit_code for action in ([], ["purge"], ["burn"])] == [0, 0, 2]
    assert not (tmp_path / "absent").exists()


def test_an_entry_with_a_changed_byte_counts_as_absent(store, capsys):
    store.put_many([(b"one", b"first value"), (b"two", b"second value")])
    store.path.write_bytes(store.path.read_bytes().replace(b"first value", b"first valve"))
    with Store() as reopened:
        assert reopened.get_many([b"one", b"two"]) == {b"two": b"second value"}
    assert "damaged entries" in capsys.readouterr().err
    assert remnant.store_status().damaged == 1


def test_a_file_that_is_no_store_is_explained_and_can_be_purged(store):
    store.path.write_bytes(PRIVATE * 1000)
    with pytest.raises(remnant.RunError, match="remnant store purge"):
        Store()
    assert [cli("store", *action).exit_code for action in ([], ["purge"], [])] == [4, 0, 0]
    assert PRIVATE not in on_disk(store)


def test_a_newer_store_is_neither_used_nor_purged(store):
    fill(store)
    with closing(sqlite3.connect(store.path)) as newer:
        newer.execute("PRAGMA user_version = 99")
    for use in (Store, remnant.purge_store):
        with pytest.raises(remnant.InputError, match="newer remnant"):
            use()
    assert PRIVATE in on_disk(store)


def test_a_purge_of_one_person_leaves_no_byte_of_her_entries_and_all_of_the_rest(store):
    owners = {b"hers": frozenset("a"), b"both": frozenset("ab"), b"his": frozenset("b"), b"nobody's": frozenset()}
    store.put_many([(key, b"<%s>" % key) for key in (*owners, b"anyone's")], owners)
    purge_owned({"a"})
    assert store.get_many([*owners, b"anyone's"]).keys() == {b"his", b"nobody's"}
    assert not any(each in store.path.read_bytes() for each in (b"<hers>", b"<both>", b"<anyone's>"))
