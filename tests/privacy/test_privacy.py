import hmac
import logging
import random

import pyarrow as pa
import pytest

from cdc_assets.config import load_config
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.lake import Lake
from cdc_assets.privacy.hashing import hmac_hex
from cdc_assets.sources.mysql import snapshot
from cdc_assets.steps import masks as confirming
from cdc_assets.steps.compact import compact
from cdc_assets.steps.derive import daily, history
from cdc_assets.steps.erase import erase
from cdc_assets.steps.forget import forget
from cdc_assets.steps.masks import confirm_masks
from cdc_assets.steps.read import read
from cdc_assets.tables import ranges
from tests.conftest import SERVERS
from tests.lakes import data_files, files_holding, succeeded
from tests.sinks.hudi_readers import SINK, assert_hudi_equal, check
from tests.sinks.test_envelope import events

PEPPER = "pepper" * 6
USERS = """
    CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(40), pin VARCHAR(20), city TEXT);
    INSERT INTO users VALUES (1, 'secret-1', 'secret-pin', 'Oslo');
"""


def digest(text, key=PEPPER):
    return hmac.digest(key.encode(), text.encode(), "sha256").hex()


def mask(pipeline, table="users", key=PEPPER, **settings):
    pipeline.configure(tables={f"{pipeline.database}.{table}": settings}, hash_key=key)


def confirm(pipeline):
    return confirm_masks(Lake(load_config(pipeline.config_file)))


@pytest.mark.parametrize("key", [b"k", b"k" * 64, b"long" * 40])
def test_hash_is_hmac_at_every_length(key):
    rng = random.Random(len(key))
    values = [None, *(rng.randbytes(size) for size in [*range(260), 70_000, *[9] * 200])]
    rng.shuffle(values)
    expected = [None if each is None else hmac.digest(key, each, "sha256").hex() for each in values]
    assert hmac_hex(key, pa.array(values)[3:]).to_pylist() == expected[3:]


@pytest.mark.parametrize("exclude", [[], ["*._*"]])
def test_no_byte_holds_a_masked_value(pipeline, caplog, exclude):
    caplog.set_level(logging.DEBUG, "cdc_assets")
    mask(pipeline, hash=["Email", "phone"], drop="pin", history=True, allow_missing=True)
    pipeline.configure({"exclude": exclude})
    pipeline.run(USERS)
    for script in [
        """
        INSERT INTO users VALUES (2, 'secret-2', 'secret-pin', 'Rome'), (3, NULL, NULL, NULL);
        ALTER TABLE users ADD phone VARCHAR(20) DEFAULT 'secret-default';
        ALTER TABLE users RENAME COLUMN pin TO code;
        UPDATE users SET code = 'secret-code';
        """,
        """
        CREATE TABLE _users_gho LIKE users;
        ALTER TABLE _users_gho CHANGE email mail VARCHAR(60);
        INSERT INTO _users_gho SELECT * FROM users;
        RENAME TABLE users TO _users_del, _users_gho TO users;
        UPDATE users SET mail = 'secret-3' WHERE id = 2;
        """,
        """
        CREATE TABLE copy LIKE users;
        INSERT INTO copy SELECT * FROM users;
        RENAME TABLE users TO people;
        SET binlog_row_image = MINIMAL;
        INSERT INTO people (id, mail, code) VALUES (4, 'secret-4', 'secret-pin');
        """,
    ]:
        pipeline.sync()
        pipeline.run(script)
    pipeline.sync()
    succeeded(history(pipeline.lake()))
    assert files_holding(pipeline.folder / "lake", "Oslo")
    assert files_holding(pipeline.folder / "lake", "secret-", PEPPER) == []
    assert "secret-" not in caplog.text
    phone = digest("secret-default")
    assert pipeline.query("SELECT id, mail, city, phone FROM {db}.people ORDER BY id") == [
        (1, digest("secret-1"), "Oslo", phone),
        (2, digest("secret-3"), "Rome", phone),
        (3, None, None, phone),
        (4, digest("secret-4"), None, phone),
    ]
    assert "code" not in pipeline.read("people").column_names


@pytest.mark.parametrize("server", [SERVERS[0], SERVERS[3], SERVERS[5]])
def test_masks_follow_a_table_made_by_a_query(pipeline_on, server_of, server, caplog):
    pipeline = pipeline_on(server_of(*server))
    mask(pipeline, hash="email", drop="pin")
    pipeline.settings["tables"][f"{pipeline.database}.hidden"] = {"hash": "token"}
    pipeline.configure({"exclude": ["*.tmp", "*.hidden"]})
    pipeline.run(USERS + "CREATE TABLE shops (id INT, email VARCHAR(99))")
    pipeline.run("CREATE TABLE hidden (token TEXT);\nINSERT INTO hidden VALUES ('secret-token')")
    pipeline.run("INSERT INTO shops VALUES (1, 'open')")
    pipeline.sync()
    pipeline.run("""
        CREATE TABLE whole SELECT * FROM users;
        CREATE TABLE aliased SELECT id, email AS contact, pin AS code FROM whole;
        CREATE TABLE computed SELECT CONCAT(email, '!') AS email FROM users;
        CREATE TABLE later SELECT * FROM users WHERE FALSE;
        INSERT INTO later SELECT * FROM users;
        CREATE TABLE tmp SELECT * FROM users;
        RENAME TABLE tmp TO moved;
        CREATE TABLE unseen SELECT * FROM hidden;
        CREATE TABLE other SELECT * FROM shops;
        CREATE TABLE `restored` (\n  `email` varchar(40) DEFAULT NULL\n);
        INSERT INTO restored VALUES ('open');
    """)
    pipeline.sync()
    assert files_holding(pipeline.folder / "lake", "secret-") == []
    for table in ("whole", "later", "moved"):
        assert pipeline.query(f"FROM {{db}}.{table}") == [(1, digest("secret-1"), "Oslo")]
    assert pipeline.query("FROM {db}.aliased") == [(1, digest("secret-1"))]
    for table in ("other", "restored"):
        assert pipeline.query(f"SELECT email FROM {{db}}.{table}") == [("open",)]
    assert "its column contact may be a copy of" in caplog.text


def test_masked_keys_still_tell_rows_apart(pipeline, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_ROWS", 2)
    db = pipeline.database
    pipeline.configure(tables={f"{db}.h": {"hash": "k"}, f"{db}.d": {"drop": "k"}}, hash_key=PEPPER)
    values = ", ".join(f"('secret-{number}', {number})" for number in range(8))
    for table in "hd":
        pipeline.run(f"CREATE TABLE {table} (k VARCHAR(20) PRIMARY KEY, v INT)")
        pipeline.run(f"INSERT INTO {table} VALUES {values}")
    pipeline.sync()
    for table in "hd":
        pipeline.run(f"DELETE FROM {table} WHERE v > 1;\nUPDATE {table} SET v = 9 WHERE v = 1")
    pipeline.sync()
    for table in "hd":
        erase(pipeline.lake(), f"{db}.{table}", ["secret-2"])
        assert pipeline.query(f"SELECT v FROM {db}.{table} ORDER BY v") == [(0,), (9,)]
    assert files_holding(pipeline.folder / "lake", "secret-", digest("secret-2")) == []


def test_added_column_hashes_alike_in_old_and_new_rows(pipeline):
    columns = {
        "n": ("INT", "42", "42"),
        "price": ("DECIMAL(5,2)", "19.9", "19.90"),
        "tiny": ("DECIMAL(12,10)", "0", "0.0000000000"),
        "f": ("DOUBLE", "0.5", "0.5"),
        "day": ("DATE", "'2027-01-31'", "2027-01-31"),
        "at": ("DATETIME", "'2027-01-31 18:00:00'", "2027-01-31 18:00:00.000000"),
        "zero": ("DATE", "'0000-00-00'", "0000-00-00"),
        "bytes": ("VARBINARY(4)", "'ab'", "ab"),
    }
    mask(pipeline, "t", hash=list(columns), allow_missing=True)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1)")
    added = [f"ADD {name} {kind} DEFAULT {value}" for name, (kind, value, _) in columns.items()]
    pipeline.run(f"SET sql_mode = '';\nALTER TABLE t {', '.join(added)}")
    pipeline.run("INSERT INTO t (id) VALUES (2)")
    pipeline.sync()
    expected = tuple(digest(text) for *_, text in columns.values())
    assert pipeline.query("SELECT * EXCLUDE id FROM {db}.t") == [expected] * 2


@pytest.mark.parametrize(
    ("table", "column", "message"),
    [
        ("users", "emial", "lists the column emial.*Did you mean 'email'"),
        ("*", "mobile", "lists the column mobile"),
        ("user", "email", "matches no table. Did you mean"),
        ("Users", "email", "matches no table. Did you mean"),
    ],
)
def test_mistyped_mask_stops_the_run(pipeline, table, column, message):
    mask(pipeline, table, hash=column)
    pipeline.run(USERS)
    with pytest.raises(ConfigError, match=message):
        pipeline.sync()
    assert files_holding(pipeline.folder / "lake", "secret-") == []
    mask(pipeline, hash="email")
    pipeline.sync()
    assert pipeline.query("SELECT email FROM {db}.users") == [(digest("secret-1"),)]


def test_a_new_table_can_be_added_together_with_its_mask(pipeline):
    pipeline.check(USERS)
    other = f"crm_for_{pipeline.database}"
    pipeline.run(f"CREATE DATABASE {other};\nCREATE TABLE {other}.users (email TEXT)")
    pipeline.run(f"INSERT INTO {other}.users VALUES ('a')")
    pipeline.configure(
        {"include": [f"{pipeline.database}.*", f"{other}.*"]},
        tables={f"{other}.users": {"hash": "email"}},
        hash_key=PEPPER,
    )
    pipeline.sync()
    assert pipeline.query(f"FROM {other}.users") == [(digest("a"),)]


def test_changed_masks_stop_the_run_until_confirmed(pipeline, monkeypatch):
    mask(pipeline, history=True)
    pipeline.check(USERS)
    pipeline.check("UPDATE users SET email = 'secret-2'")
    history(pipeline.lake())

    mask(pipeline, hash="email", drop="pin")
    with pytest.raises(ConfigError, match=r"email is plain and would be hashed.*confirm-masks"):
        pipeline.sync()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(confirming, "redact", lambda *_: 1 / 0)
        confirm(pipeline)
    with pytest.raises(ConfigError, match="cut short"):
        pipeline.sync()
    confirm(pipeline)
    pipeline.sync()
    assert pipeline.query("FROM {db}.users") == [(1, digest("secret-2"), "Oslo")]
    assert files_holding(pipeline.folder / "lake", "secret-") == []

    for settings, cause, email in [
        ({"hash": "email", "key": "salt" * 8}, "another hash_key", digest("secret-2", "salt" * 8)),
        ({}, "is hashed and would be plain", "secret-2"),
    ]:
        mask(pipeline, drop="pin", **settings)
        with pytest.raises(ConfigError, match=cause):
            pipeline.sync()
        confirm(pipeline)
        pipeline.sync()
        assert pipeline.query("FROM {db}.users") == [(1, email, "Oslo")]

    mask(pipeline, drop="pin", hash="id")
    with pytest.raises(ConfigError, match="part of the table's key"):
        confirm(pipeline)


@pytest.mark.parametrize("lake", [{}, {"format": "avro"}])
def test_no_byte_holds_an_erased_row(pipeline, clock, monkeypatch, lake):
    monkeypatch.setattr(ranges, "RANGE_ROWS", 2)
    settings = {"daily": True, "history": True, "deletes": "keep", "partition_by": "city"}
    name = f"{pipeline.database}.t"
    pipeline.configure(lake=lake, tables={name: settings})
    pipeline.run("""
        CREATE TABLE t (shop INT, who VARCHAR(20), city VARCHAR(20), PRIMARY KEY (who, shop));
        INSERT INTO t VALUES (1, 'a', 'Oslo'), (1, 'b', 'Oslo'), (1, 'gone', 'gone-town');
        INSERT INTO t VALUES (2, 'z', 'Oslo'), (3, 'z', 'Rome');
    """)
    for script in [
        "UPDATE t SET city = 'gone-city' WHERE who = 'gone'",
        "UPDATE t SET who = 'GONE' WHERE who = 'gone';\nUPDATE t SET city = 'Bern' WHERE who = 'a'",
        "ALTER TABLE t MODIFY shop BIGINT, RENAME COLUMN who TO person",
        "UPDATE t SET person = 'gone', shop = 2 WHERE person = 'b'",
        "CREATE TABLE _t_new LIKE t;\nINSERT INTO _t_new SELECT * FROM t",
        "DELETE FROM t WHERE person = 'gone';\nDELETE FROM _t_new WHERE person = 'gone'",
    ]:
        pipeline.sync()
        clock.advance(hours=5)
        pipeline.run(script)
    pipeline.sync()
    for step in (compact, daily, history):
        succeeded(step(pipeline.lake()))
    assert len(files_holding(pipeline.folder / "lake", "gone")) > 10

    erased = erase(pipeline.lake(), name, ["gone,1", "gone, 2", "nobody,1"])
    assert erased.not_found == ["nobody,1"]
    assert files_holding(pipeline.folder / "lake", "gone", "GONE") == []
    assert pipeline.query("SELECT _cdc_op, person FROM {db}_changes.t ORDER BY _cdc_seq") == [
        ("update_before", "a"),
        ("update_after", "a"),
        ("delete", "b"),
    ]
    assert erase(pipeline.lake(), name, ["gone,1"]).files == 0
    assert len(read(pipeline.lake(), name, "2020-03-01 13:00")) == 4
    pipeline.run("UPDATE t SET city = 'Riga'")
    clock.advance(days=1)
    pipeline.sync()
    for step in (compact, daily, history):
        succeeded(step(pipeline.lake()))
    assert pipeline.query("SELECT person, city FROM {db}.t WHERE NOT _cdc_deleted ORDER BY 1") == [
        (person, "Riga") for person in "azz"
    ]


def test_erase_reaches_earlier_names_and_the_bounds_of_chunks(pipeline, monkeypatch):
    monkeypatch.setattr(snapshot, "CHUNK_ROWS", 2)
    keys = [f"gone-{number}" for number in range(9)]
    pipeline.run("CREATE TABLE a (k VARCHAR(9) PRIMARY KEY)")
    pipeline.check(f"INSERT INTO a VALUES ('kept'), {', '.join(f'({key!r})' for key in keys)}")
    pipeline.check("RENAME TABLE a TO b")
    pipeline.check("RENAME TABLE b TO c;\nDELETE FROM c WHERE k <> 'kept'")
    erase(pipeline.lake(), f"{pipeline.database}.c", keys)
    assert files_holding(pipeline.folder / "lake", "gone-") == []
    pipeline.check("INSERT INTO c VALUES ('new');\nCREATE TABLE d LIKE c")
    pipeline.check("RENAME TABLE c TO backup, d TO c")
    notes = erase(pipeline.lake(), f"{pipeline.database}.c", ["new"]).unreached
    assert any(".backup shares rows with this table" in note for note in notes)


def test_erase_reaches_the_files_of_sinks_and_names_what_it_cannot(pipeline):
    name, envelope = f"{pipeline.database}.t", {"type": "envelope", "url": "binlog"}
    sinks = {"hudi": SINK, "old": envelope, "left": envelope | {"url": "../left"}}
    pipeline.configure(tables={name: {"partition_by": ["city", "shop"]}}, sinks=sinks)
    pipeline.run("""
        CREATE TABLE t (shop INT, who VARCHAR(20), city VARCHAR(20), note TEXT,
            PRIMARY KEY (who, shop));
        CREATE TABLE u (who VARCHAR(20), shop INT);
    """)
    for script in [
        """INSERT INTO t VALUES (1, 'x"y', 'gone-town', 'gone'), (11, 'x"y', 'Oslo', NULL),
            (1, 'a', 'Oslo', ',"who":"x\\\\"y",');
        INSERT INTO u VALUES ('x"y', 1)""",
        """UPDATE t SET who = 'X"Y', city = 'gone-city' WHERE note = 'gone'""",
        "ALTER TABLE t RENAME COLUMN who TO person",
        "SET binlog_row_image = MINIMAL;\nUPDATE t SET note = 'gone too' WHERE note = 'gone'",
        "DELETE FROM t WHERE note = 'gone too'",
    ]:
        pipeline.sync()
        pipeline.run(script)
    pipeline.sync()
    [day] = (pipeline.folder / "binlog").glob("dt=*")
    (day / "nifi.avro").write_bytes(b"")
    del sinks["left"]
    pipeline.configure(sinks=sinks)
    assert all(files_holding(pipeline.folder / each, "gone") for each in ("hudi", "binlog"))

    erased = erase(pipeline.lake(), name, ['"x""y",1'])
    assert files_holding(pipeline.folder, "gone") == []
    assert erased.sinks == ["hudi", "old"]
    foreign, left = erased.unreached
    assert "1 files that NiFi" in foreign and "The sink left keeps" in left
    assert_hudi_equal(pipeline)
    (day / "nifi.avro").unlink()
    assert [(table, row["shop"]) for table, _, row in events(pipeline)] == [
        ("t", 11),
        ("t", 1),
        ("u", 1),
    ]
    check(pipeline, "UPDATE t SET city = 'Riga'")


def test_erase_finds_keys_of_every_type_in_the_envelope(pipeline):
    sink = {"type": "envelope", "url": "binlog", "timezone": "Asia/Shanghai"}
    pipeline.configure(sinks={"old": sink})
    mask(pipeline, "t", hash="h")
    pipeline.run("""
        SET time_zone = '+00:00';
        CREATE TABLE t (d DECIMAL(30,2), b VARBINARY(4), at TIMESTAMP(3), day DATE, h INT,
            note TEXT, PRIMARY KEY (d, b, at, day, h));
    """)
    pipeline.sync()
    big = "1" * 27
    for cents, note in (("50", "gone"), ("51", "kept")):
        key = f"{big}.{cents}, 'ab', '2020-01-02 03:04:05.600', '2020-01-02', 7"
        pipeline.run(f"INSERT INTO t VALUES ({key}, '{note}')")
    pipeline.run("DELETE FROM t WHERE note = 'gone'")
    pipeline.sync()
    key = f"{big}.5,6162,2020-01-02 03:04:05.6,2020-01-02,7"
    assert erase(pipeline.lake(), f"{pipeline.database}.t", [key]).unreached == []
    assert [row["note"] for *_, row in events(pipeline)] == ["kept"]


def test_erase_refuses_what_it_cannot_do_right(pipeline, tmp_path):
    db = pipeline.database
    pipeline.check(USERS + "CREATE TABLE bag (v INT)")
    with pytest.raises(ConfigError, match=r"key of .* is id \(int32\)"):
        erase(pipeline.lake(), f"{db}.users", ["1 OR 1=1"])
    with pytest.raises(ConfigError, match="has no key"):
        erase(pipeline.lake(), f"{db}.bag", ["1"])
    pipeline.configure(sinks={"old": {"type": "envelope", "url": str(tmp_path / "sink")}})
    pipeline.run("DELETE FROM users")
    with pytest.raises(CdcError, match="the sink old has yet to get"):
        erase(pipeline.lake(), f"{db}.users", ["1"])
    assert files_holding(pipeline.folder / "lake", "secret-1")
    pipeline.check()


def test_forget_removes_a_retired_table_and_no_other(pipeline, clock):
    name = f"{pipeline.database}.users"
    mask(pipeline, daily=True, history=True)
    pipeline.check(USERS + "CREATE TABLE users2 (id INT)")
    for number in range(2):
        pipeline.check(f"UPDATE users SET city = {number};\nINSERT INTO users2 VALUES (1)")
    with pytest.raises(CdcError, match="still followed"):
        forget(pipeline.lake(), name)
    clock.advance(days=1)
    pipeline.check("DROP TABLE users")
    for step in (compact, daily, history):
        succeeded(step(pipeline.lake()))
    forget(pipeline.lake(), name)
    assert files_holding(pipeline.folder / "lake", "secret-") == []
    assert not data_files(pipeline, "**/users") | data_files(pipeline, "**/users.*")
    pipeline.check(USERS)
    assert pipeline.table("users").id == name
