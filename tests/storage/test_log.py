import itertools
import json
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest

from cdc_assets.errors import CdcError, Conflict, Denied
from cdc_assets.storage.documents import FORMAT
from cdc_assets.storage.log import STATE_EVERY, Key, Log
from cdc_assets.storage.log_cache import CachedLog
from cdc_assets.storage.stores.local import LocalStore
from tests.storage.as_if_remote import AsIfRemote

N = Key("n", int)


@pytest.fixture(params=["cached", "cold", "remote"])
def store(request, tmp_path, monkeypatch):
    if request.param == "cold":
        monkeypatch.setattr("cdc_assets.storage.log_view.cached_log", lambda *_: CachedLog())
    return AsIfRemote(tmp_path) if request.param == "remote" else LocalStore(tmp_path)


def folder_of(store):
    return Path(store.url().removeprefix("file://"))


def opened(store, grace=timedelta(hours=1)):
    return Log(store, "log", grace)


def count_to(log, number):
    while log.number < number:
        log.update(lambda commit: commit.set(N, log.number + 1))


def test_opening_takes_two_reads_and_old_records_go(store, monkeypatch):
    count_to(opened(store), 5 * STATE_EVERY + 3)
    assert len(store.names("log")) < 2 * STATE_EVERY
    paths, read = [], store.read
    monkeypatch.setattr(store, "read", lambda path: paths.append(path) or read(path))
    assert opened(store).get(N) == 5 * STATE_EVERY + 3
    assert len(paths) <= 2


@pytest.mark.parametrize("passed_by", [1, STATE_EVERY, 3 * STATE_EVERY])
def test_a_paused_writer_never_commits_or_shows_its_file(store, passed_by):
    slow = opened(store)
    count_to(slow, 2)
    with slow.begin() as attempt:
        attempt.set(N, -1)
        count_to(opened(store), 2 + passed_by)
        store.write(attempt.stage("data/late"), b"late")
        with pytest.raises(Conflict):
            attempt.commit()
    assert opened(store).get(N) == 2 + passed_by
    assert store.names("data") == []


def test_a_head_that_a_paused_writer_puts_back_hides_nothing(store):
    log = opened(store)
    count_to(log, 2)
    old = store.read("log/head")
    for number in (5, 4 * STATE_EVERY):
        count_to(log, number)
        store.replace("log/head", old)
        assert opened(store).get(N) == number


@pytest.mark.parametrize("commits", [1, 3, STATE_EVERY + 1, 2 * STATE_EVERY + 2])
def test_any_one_file_can_be_lost_or_damaged(store, commits):
    count_to(opened(store), commits)
    for path in (folder_of(store) / "log").iterdir():
        whole = path.read_bytes()
        for damaged in (None, b"", whole[:-5], whole.replace(b'"n":', b'"m":')):
            path.unlink(missing_ok=True) if damaged is None else path.write_bytes(damaged)
            assert opened(store).get(N) == commits, path.name
        path.write_bytes(whole)


def test_losing_more_is_an_error_and_not_an_older_state(store):
    count_to(opened(store), 5)
    store.remove("log/head")
    store.remove("log/000000000003.json")
    with pytest.raises(CdcError, match="Restore that folder from a backup"):
        opened(store)


def test_a_newer_format_is_refused(store):
    count_to(opened(store), 1)
    store.replace("log/head", json.dumps({"format": FORMAT + 1}).encode())
    with pytest.raises(CdcError, match=rf"format {FORMAT + 1}.*Upgrade"):
        opened(store)


def test_a_discarded_file_outlives_the_grace_period(store):
    store.write("data/old", b"rows")
    opened(store).update(lambda commit: commit.delete_after_grace(["data/old"]))
    opened(store).tidy()
    assert store.exists("data/old")
    opened(store, timedelta(0)).tidy()
    assert not store.exists("data/old")


def test_a_file_browser_leaves_its_own_file_among_the_staged(store):
    store.write("log/staging/.DS_Store", b"")
    count_to(opened(store), 2)
    assert opened(store).get(N) == 2


def test_the_last_two_pinned_sets_outlive_their_discards_but_not_a_purge(store):
    log = opened(store, timedelta(0))
    for path in ("a", "b", "c", "d"):
        store.write(f"data/{path}", b"")
    for path in ("a", "b", "c", "c"):
        log.pin([f"data/{path}"])
    log.update(lambda commit: commit.delete_after_grace(f"data/{path}" for path in "abcd"))
    log.tidy()
    assert sorted(store.names("data")) == ["b", "c"]
    log.pin([])
    log.tidy()
    assert store.names("data") == ["c"]
    log.tidy(everything=True)
    assert store.names("data") == []


def test_an_old_record_read_again_removes_nothing(store):
    log = opened(store)
    count_to(log, 2)
    log.update(lambda commit: commit.delete_now(["data"]))
    log.update(lambda commit: store.write(commit.stage("data/new"), b"rows"))
    store.remove("log/head")
    assert opened(store).number == 4
    assert store.read("data/new") == b"rows"


def test_a_record_that_cannot_be_finished_stops_writers_and_not_readers(store, monkeypatch):
    def deny(*_):
        raise Denied("Permission denied")

    count_to(opened(store), 2)
    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "move", deny)
        for _ in range(2):
            with pytest.raises(Denied):
                opened(store).update(lambda commit: store.write(commit.stage("data/a"), b"rows"))
        assert opened(store).number == 2
    before = sorted(folder_of(store).rglob("*"))
    assert opened(store).number == 2
    assert sorted(folder_of(store).rglob("*")) == before, "a reader has written"
    opened(store).finish()
    assert opened(store).number == 3
    assert store.read("data/a") == b"rows"


def test_a_failed_upload_fails_its_commit(store, monkeypatch):
    def full(*_):
        raise CdcError("The disk is full")

    with opened(store).begin() as commit:
        with monkeypatch.context() as patch, suppress(CdcError):
            patch.setattr(store, "write", full)
            commit.upload(commit.stage("data/a"), b"rows")
        with pytest.raises(CdcError, match="is full"):
            commit.commit()
    assert opened(store).number == 0


def test_a_writer_can_read_its_staged_files(store):
    with opened(store).begin() as commit:
        commit.upload(commit.stage("data/a.avro"), b"rows")
        staged = commit.staged()["data/a.avro"]
        assert staged.endswith(".avro") and store.read(staged) == b"rows"


@pytest.mark.parametrize("overtake", ["commit", "purge", "remove"])
@pytest.mark.parametrize("paused_at", ["put_if_absent", "replace_hint"])
def test_a_writer_that_is_overtaken_leaves_no_value(store, monkeypatch, overtake, paused_at):
    name, write = Key("name", str), getattr(store, paused_at)
    count_to(opened(store), 2)

    def paused(*arguments):
        monkeypatch.undo()
        if overtake == "remove" and paused_at == "put_if_absent":
            store.remove("log")
        else:
            opened(store).update(lambda commit: commit.set(name, None))
            opened(store).tidy(everything=overtake != "commit" or paused_at == "replace_hint")
        store.remove("data")
        return write(*arguments)

    with suppress(Conflict), opened(store).begin() as commit:
        commit.set(name, "secret")
        store.write(commit.stage("data/a"), b"secret")
        monkeypatch.setattr(store, paused_at, paused)
        commit.commit()
    files = [path for path in folder_of(store).rglob("*") if path.is_file()]
    assert [path for path in files if b"secret" in path.read_bytes()] == []
    assert opened(store).get(name) is None


def test_a_log_that_is_purged_while_it_is_listed_is_not_damaged(store, monkeypatch):
    count_to(opened(store), 3)
    store.remove("log/head")
    names, listings = store.names, itertools.count()

    def purging(path):
        found = names(path)
        if next(listings) == 1:
            opened(LocalStore(folder_of(store))).tidy(everything=True)
        return found

    monkeypatch.setattr(store, "names", purging)
    assert opened(store).get(N) == 3


@pytest.mark.parametrize("steps", range(5))
def test_a_transient_file_is_there_whenever_a_commit_is_half_done(store, monkeypatch, steps):
    store.write("data/old", b"")
    left = iter(range(steps))

    def dying(action):
        def step(*paths):
            if paths[-1].startswith("data/") and next(left, None) is None:
                raise KeyboardInterrupt
            action(*paths)

        return step

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        for name in ("move", "remove"):
            patch.setattr(store, name, dying(getattr(store, name)))
        with opened(store).begin() as commit:
            store.write(commit.stage("data/new"), b"")
            store.write(commit.stage_transient("data/guard"), b"")
            commit.delete_now(["data/old"])
            commit.commit()
    names = store.names("data")
    assert "guard" in names or names == (["new"] if steps else ["old"])
    opened(store).finish()
    assert store.names("data") == ["new"]


def test_a_log_that_was_removed_and_begun_anew_is_read_anew(store):
    opened(store).update(lambda commit: commit.set(Key("old", int), 1))
    assert opened(store).get(Key("old", int)) == 1
    store.remove("log")
    count_to(opened(LocalStore(folder_of(store))), 1)
    assert (opened(store).get(Key("old", int)), opened(store).get(N)) == (None, 1)


def test_frequent_discards_share_keys_and_all_go(store):
    log = opened(store)
    for number in range(40):
        store.write(f"data/{number}", b"")
        log.update(lambda commit, n=number: commit.delete_after_grace([f"data/{n}"]))
    assert len(list(log.items(Key("~discard/", dict)))) <= 3
    assert len(store.names("data")) == 40
    opened(store, timedelta(0)).tidy()
    assert store.names("data") == []
