"""Kerberized HDFS with two NameNodes, and what goes wrong with it."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

import cdc_assets
from cdc_assets.config.lake import KerberosSettings
from cdc_assets.errors import CdcError, Denied
from cdc_assets.steps.sync import sync

pytestmark = pytest.mark.jvm
NO_LIMIT = -1


@pytest.fixture
def loaded(pipeline, on_hdfs):
    """A lake on HDFS, and a change that it has yet to capture."""
    pipeline.configure(**on_hdfs)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1)")
    pipeline.run("INSERT INTO t VALUES (2)")
    return pipeline


def fault_of(pipeline):
    with pytest.raises(CdcError) as raised:
        sync(pipeline.lake())
    assert "delegation=" not in str(raised.value)
    return str(raised.value)


def test_each_fault_is_explained_and_loses_nothing(loaded, hdfs, on_hdfs, etl, kdc):
    path = on_hdfs["lake"]["url"].removeprefix("hdfs://ns1")
    for kerberos, words in (
        (None, "add kerberos: {principal, keytab}"),
        (etl | {"principal": "nobody@EXAMPLE.COM"}, "nobody@EXAMPLE.COM"),
        (etl | {"keytab": "missing.keytab"}, "missing.keytab cannot be read"),
        ({"principal": etl["principal"]}, "Run `kinit etl@EXAMPLE.COM`"),
        (kdc.user("stranger"), "denied stranger@EXAMPLE.COM"),
    ):
        loaded.configure(kerberos=kerberos)
        assert words in fault_of(loaded)
    loaded.configure(kerberos=etl)
    for names, space in ((1, NO_LIMIT), (NO_LIMIT, 1)):
        hdfs.order("quota", path, names, space)
        assert "Raise the quota" in fault_of(loaded)
    hdfs.order("quota", path, NO_LIMIT, NO_LIMIT)
    hdfs.order("stop-datanode")
    try:
        assert "must reach every DataNode" in fault_of(loaded)
    finally:
        hdfs.order("start-datanode")
    loaded.check()
    assert loaded.query("SELECT id FROM {db}_changes.t") == [(2,)]


def test_a_quota_that_fills_during_a_large_upload_is_named(hdfs, on_hdfs, store_of):
    hdfs.order("quota", on_hdfs["lake"]["url"].removeprefix("hdfs://ns1"), NO_LIMIT, 10 << 20)
    with pytest.raises(CdcError, match="Raise the quota"):
        store_of(on_hdfs).write("large", memoryview(bytes(40 << 20)))


def test_a_call_waits_while_no_namenode_is_active(hdfs, on_hdfs, store_of):
    store = store_of(on_hdfs)
    store.write("before", b"1")
    hdfs.order("standby", hdfs.active)
    hdfs.active = 1 - hdfs.active
    takeover = threading.Timer(2, hdfs.order, ("active", hdfs.active))
    takeover.start()
    try:
        assert store.read("before") == b"1" and store.put_if_absent("after", b"2")
    finally:
        takeover.join()


def test_a_commit_whose_answer_is_lost_is_still_ours(on_hdfs, store_of, monkeypatch):
    send, lost = requests.Session.send, []

    def lossy(session, request, **options):
        answer = send(session, request, **options)
        if "op=RENAME" in request.url and not lost:
            lost.append(request.url)
            raise requests.ReadTimeout(request=request)
        return answer

    monkeypatch.setattr(requests.Session, "send", lossy)
    assert store_of(on_hdfs).put_if_absent("record", b"ours") and lost


def test_a_keytab_outlasts_its_tickets_and_kinit_says_when_it_does_not(
    hdfs, on_hdfs, kdc, store_of
):
    brief = kdc.user("brief", options=("-maxlife", "4sec"))
    kdc.run("kinit", "-kt", brief["keytab"], brief["principal"])
    lake = on_hdfs["lake"] | {"url": hdfs.home("brief")}
    renewed = store_of({"lake": lake, "kerberos": brief})
    by_hand = store_of({"lake": lake, "kerberos": {"principal": brief["principal"]}})
    assert renewed.names("") == by_hand.names("") == []
    time.sleep(4.5)
    assert renewed.put_if_absent("later", b"x")
    # Its extra needs a compiler, and so is not there when the other tests are collected.
    from cdc_assets.storage.kerberos import check_kerberos

    assert "renewed from the keytab" in check_kerberos(KerberosSettings(**brief))
    with pytest.raises(CdcError, match=r"expired.*kinit brief"):
        by_hand.names("")


def test_principals_in_one_process_stay_apart(hdfs, on_hdfs, kdc, store_of):
    before = dict(os.environ)
    accounts = {name: kdc.user(name) for name in ("ann", "bob")}
    homes = {name: on_hdfs["lake"] | {"url": hdfs.home(name, "700")} for name in accounts}

    def work(number):
        me, other = ("ann", "bob") if number % 2 else ("bob", "ann")
        assert store_of({"lake": homes[me], "kerberos": accounts[me]}).put_if_absent(
            f"{number}", b""
        )
        with pytest.raises(Denied, match=f"denied {me}@"):
            store_of({"lake": homes[other], "kerberos": accounts[me]}).names("")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(12)))
    assert dict(os.environ) == before


def test_a_namenode_can_be_named_without_the_sites_files(hdfs, on_hdfs, store_of):
    store_of(on_hdfs).write("file", b"x")
    url = on_hdfs["lake"]["url"].replace(
        "hdfs://ns1", f"webhdfs://localhost:{hdfs.web_ports[hdfs.active]}"
    )
    assert store_of(on_hdfs | {"lake": {"url": url}}).read("file") == b"x"


def test_a_reader_with_no_configuration_uses_the_ticket_of_kinit(
    loaded, on_hdfs, etl, kdc, monkeypatch, tmp_path
):
    monkeypatch.setenv("HADOOP_CONF_DIR", str(on_hdfs["lake"]["hdfs"]["conf_dir"]))
    monkeypatch.setenv("KRB5CCNAME", f"FILE:{tmp_path}/tickets")
    query, url = f"FROM {loaded.database}.t", on_hdfs["lake"]["url"]
    with pytest.raises(CdcError, match="Run kinit"):
        cdc_assets.sql(query, lake=url)
    kdc.run("kinit", "-c", f"FILE:{tmp_path}/tickets", "-kt", etl["keytab"], etl["principal"])
    assert cdc_assets.sql(query, lake=url).to_pylist() == [{"id": 1}]
