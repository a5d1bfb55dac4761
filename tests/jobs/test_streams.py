"""Jobs on librdkafka's mock broker, a mock of the bulk API and a real MySQL."""

import json
import ssl
import subprocess
from datetime import date

import pytest

from cdc_assets.errors import CdcError
from cdc_assets.jobs.api import check_job, run_job
from tests.jobs import jobs
from tests.jobs.jobs import elasticsearch, jdbc, step, topic_source, write


@pytest.fixture
def topic(mock_broker):
    return mock_broker.topic()


@pytest.fixture
def metrics(tmp_path, mock_broker, topic, mysql, search):
    options = {"es__bulk__flush__max__actions": "10", "es__bulk__flush__backoff__retries": 2}
    return jobs.metrics_job(tmp_path, mock_broker, topic, mysql, topic, search, **options)


def lines(folder):
    texts = (path.read_text() for path in sorted(folder.glob("part-*")))
    return [json.loads(line) for text in texts for line in text.splitlines()]


def test_refused_requests_and_items_lose_and_double_nothing(metrics, mock_broker, topic, search):
    jobs.send_metrics(mock_broker, topic, range(100))
    search.answers = [None] * 4 + [429] * 6
    with pytest.raises(CdcError, match=r"did not take 10 documents .* in 3 tries: status 429"):
        run_job(metrics)
    search.answers = [lambda item: 400 if item == 3 else 200]
    with pytest.raises(CdcError, match=f'refused the document "{topic}-.* with status 400'):
        run_job(metrics)
    jobs.send_metrics(mock_broker, topic, range(100, 150))
    search.indices[f"{topic}-one"].clear()
    search.answers = [lambda item: 429 if item % 2 else 200, 503]
    report = run_job(metrics)
    jobs.assert_indexed(search, topic, 150)
    assert report.notes == {("split", "in no branch"): 60}
    assert max(body.count(b"\n") for _, body in search.requests) == 20

    search.requests.clear()
    assert run_job(metrics).rows["events"] == 0
    assert search.requests == []


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("[1]", "not a JSON object"),
        ('{"n": 1.5}', "its n is not BIGINT"),
        ('{"o": {"a/b": [1, "x"]}}', "its o is not as in schema"),
        ('{"o": {"a/b": [1.7]}}', "its o is not as in schema"),
        ('{"o": 3}', "its o is not as in schema"),
    ],
)
def test_message_that_does_not_fit_stops_the_job(tmp_path, mock_broker, topic, message, reason):
    def run(**options):
        source = topic_source(mock_broker, topic, {"n": 1, "o": {"a/b": [1], "s": "s"}}, **options)
        run_job(write(tmp_path, [source], [], [step("FileSink", path="out")]))

    mock_broker.send(topic, ['{"n": 1, "o": {"a/b": [2, null], "s": 3}}', None, message])
    with pytest.raises(CdcError, match=f"{topic}:0:2 cannot be read: .*{reason}.*ignore-parse"):
        run()
    run(offset__confirm_loss=f"{topic}:0:2")
    assert lines(tmp_path / "out") == [{"n": 1, "o": {"a/b": [2, None], "s": "3"}}]


def test_unreadable_messages_are_counted_if_the_job_ignores_them(tmp_path, mock_broker, topic):
    messages = [b'\xef\xbb\xbf{"n": "1", "more": 2}', b"\xff", b"{", b"[1]", None, b'{"n": 1.5}']
    mock_broker.send(topic, messages)
    source = topic_source(mock_broker, topic, {"n": 1}, **{"format.ignore-parse-errors": True})
    report = run_job(write(tmp_path, [source], [], [step("FileSink", path="out")]))
    assert lines(tmp_path / "out") == [{"n": 1}, {"n": None}]
    assert sorted(report.notes.values()) == [1, 4]


def test_latest_is_fixed_by_the_first_run_and_a_group_is_taken_over(tmp_path, mock_broker, topic):
    def job(name, start):
        source = topic_source(mock_broker, topic, {"n": 1}, offset__reset=start)
        return write(tmp_path, [source], [], [step("FileSink", path=name)], name)

    for n, name, start in [(1, "a", "latest"), (2, "a", "latest"), (3, "b", "fromGroupOffsets")]:
        mock_broker.send(topic, [json.dumps({"n": n})])
        run_job(job(name, start))
    assert (lines(tmp_path / "a"), lines(tmp_path / "b")) == ([{"n": 2}], [{"n": 3}])


def test_row_that_becomes_several_keeps_them_apart(tmp_path, mock_broker, topic, search):
    other = mock_broker.topic()
    sources = [topic_source(mock_broker, topic, {"v": [1]}, "a")]
    sources += [topic_source(mock_broker, other, {"v": [1]}, "b")]
    query = "with u as (select * from a union all select b.* from b) "
    query += "select x from u cross join unnest(v) as e (x)"
    for each in (topic, other):
        mock_broker.send(each, ['{"v": [1, 1, 2]}'])
    run_job(write(tmp_path, sources, [step("Sql", sql=query)], [elasticsearch(search, None, "i")]))
    assert sorted(row["x"] for row in search.documents("i").values()) == [1, 1, 1, 1, 2, 2]


def test_window_spans_runs_and_survives_a_failed_one(tmp_path, mock_broker, topic, search):
    options = {"rowtime.watermark.field": "ts", "rowtime.watermark.tumble.ms": "1000"}
    options |= {"rowtime.watermark.tumble.delay.ms": 500, "group.fields": ["k"]}
    options |= {"custom.fields": ["total"], "custom.field.total.script": "sum(v)"}
    source = topic_source(mock_broker, topic, {"k": "a", "v": 1, "ts": 1})
    windows = step("DataAggregates", "w", **options)
    path = write(tmp_path, [source], [windows], [elasticsearch(search, "w", "i")])

    def run(*times):
        mock_broker.send(topic, [json.dumps({"k": "a", "v": ts, "ts": ts}) for ts in times])
        return run_job(path)

    run(100, 1400)
    assert search.documents("i") == {}
    search.answers = [401]
    with pytest.raises(CdcError, match=r"Check es\.username"):
        run(900, 1500)
    run()
    assert sorted(run(950, None, 2600).notes.values()) == [1, 1]
    first, second = search.documents("i").values()
    assert first == {
        "k": "a",
        "k_count": 2,
        "total": 1000,
        "ts_watermark_start": "1970-01-01T00:00:00",
        "ts_watermark_end": "1970-01-01T00:00:01",
    }
    assert second["total"] == 2900


def test_file_of_an_uncommitted_batch_is_replaced(tmp_path, mock_broker, topic, search):
    sinks = [step("FileSink", path="out"), elasticsearch(search, None, "i")]
    path = write(tmp_path, [topic_source(mock_broker, topic, {"n": 1})], [], sinks)
    mock_broker.send(topic, ['{"n": 1}'])
    search.answers = [403]
    with pytest.raises(CdcError, match="status 403"):
        run_job(path)
    for n in (2, 3):
        mock_broker.send(topic, [json.dumps({"n": n})])
        run_job(path)
    assert lines(tmp_path / "out") == [{"n": 1}, {"n": 2}, {"n": 3}]


def test_whole_table_reaches_kafka_once(tmp_path, mock_broker, topic):
    options = {"producer.bootstrap.servers": mock_broker.address, "producer.acks": "1"}
    data = step("CustomDataSource", schema=[{"a": "一", "b": None}])
    path = write(tmp_path, [data], [], [step("KafkaSink", topics=topic, **options)])
    run_job(path)
    assert run_job(path).notes == {("sink_1", "sent before"): 1}
    assert [each.value().decode() for each in mock_broker.read(topic)] == ['{"a":"一","b":null}']


def test_mysql_to_mysql_keeps_every_value(tmp_path, pipeline):
    pipeline.run(r"""
        CREATE TABLE a (id BIGINT UNSIGNED PRIMARY KEY, d DECIMAL(20,4), f DOUBLE, b BLOB,
            s VARCHAR(9) CHARACTER SET gbk, e ENUM('x', 'y'), day DATE, at DATETIME(6),
            ts TIMESTAMP NULL, t TIME(3), j JSON, bits BIT(9), y YEAR);
        CREATE TABLE b LIKE a;
        INSERT INTO a VALUES (18446744073709551615, -1.5, 1e-7, X'00FF27', '线''?\\%', 'y',
            '2027-01-31', '2027-01-31 01:02:03.000004', '2027-01-31 01:02:03', '-30:00:00.5',
            '{"a": [1]}', b'100000001', 2027);
        INSERT INTO a (id) VALUES (1);
    """)
    server = jdbc(pipeline.server, pipeline.database)
    names = [row[0] for row in pipeline.run("SHOW COLUMNS FROM a")]
    query = "insert into b ({columns}) values ({questionMark}) on duplicate key update s = '?'"
    source = step("JdbcSource", query="select *, null n, sum(d) over () total from a;", **server)
    run_job(write(tmp_path, [source], [], [step("JdbcSink", query=query, params=names, **server)]))
    assert pipeline.run("SELECT * FROM b ORDER BY id") == pipeline.run(
        "SELECT * FROM a ORDER BY id"
    )

    [row] = check_job(tmp_path / "job.json").samples["source_1"].to_pylist()[1:]
    assert (row["s"], row["e"], row["j"], row["b"]) == ("线'?\\%", "y", '{"a": [1]}', "AP8n")

    update = step("JdbcSink", query="update b set day = ? where id = ?", params="v, id", **server)
    data = step("CustomDataSource", schema=[{"id": 1, "v": "2027-02-01"}, {"id": 1, "v": "no"}])
    with pytest.raises(CdcError, match="Incorrect date"):
        run_job(write(tmp_path, [data], [], [update]))
    assert pipeline.run("SELECT day FROM b ORDER BY id") == [(None,), (date(2027, 1, 31),)]


def test_query_runs_in_the_servers_time_zone(tmp_path, pipeline, rows_of):
    pipeline.run("CREATE TABLE a (ts TIMESTAMP NULL)")
    server = jdbc(pipeline.server, pipeline.database)
    instant = step("FieldOperation", script="TO_TIMESTAMP_LTZ(n, 0)", target_field="ts")
    sink = step("JdbcSink", query="insert into a values (?)", params="ts", **server)
    [(zone,)] = pipeline.run("SELECT @@GLOBAL.time_zone")
    pipeline.run("SET GLOBAL time_zone = '+08:00'")
    try:
        run_job(write(tmp_path, [step("CustomDataSource", schema={"n": 60})], [instant], [sink]))
        source = step("JdbcSource", query="select ts, unix_timestamp(ts) n from a", **server)
        assert rows_of(source) == [{"ts": "1970-01-01T08:01:00", "n": 60}]
    finally:
        pipeline.run(f"SET GLOBAL time_zone = '{zone}'")


def test_check_knows_the_columns_of_a_query(metrics):
    metrics.write_text(metrics.read_text().replace("serial_no !=", "serial !="))
    with pytest.raises(CdcError, match=r'DataSelector\): .*"serial" not found'):
        check_job(metrics)


@pytest.mark.system
def test_tls_is_verified_and_the_password_stays_out_of_errors(tmp_path, search, monkeypatch):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=s"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    search.socket = context.wrap_socket(search.socket, server_side=True)
    search.address = f"https://{search.address}"
    monkeypatch.setenv("SECRET", "密码")

    def run(**options):
        sink = elasticsearch(search, None, "i", es__username="u", es__password="${SECRET}")
        run_job(write(tmp_path, [step("CustomDataSource", schema={"a": 1})], [], [sink | options]))

    with pytest.raises(CdcError, match=r"Set es\.ca") as refused:
        run()
    assert "密码" not in str(refused.value)
    for _ in range(2):
        run(**{"es.ca": "ca.pem"})
    assert list(search.documents("i").values()) == [{"a": 1}]
    assert search.requests[0][0] == "Basic dTrlr4bnoIE="


def test_message_past_a_limit_stops_the_job_until_it_is_given_up(
    tmp_path, mock_broker, topic, monkeypatch
):
    monkeypatch.setattr("cdc_assets.kafka.consumer.MAX_BYTES", 2000)
    deep, large = '{"n": 2, "v": ' + "[" * 600 + "]" * 600 + "}", json.dumps({"v": "x" * 2000})
    mock_broker.send(topic, ['{"n": 1}', deep, large, '{"n": 4}'])

    def run(confirmed):
        source = topic_source(mock_broker, topic, {"n": 1}, offset__confirm_loss=confirmed)
        return run_job(write(tmp_path, [source], [], [step("FileSink", path="out")]))

    confirmed = ""
    for reason in ("0:2 cannot be read: it is over the limit", "0:1 cannot be read: its JSON is"):
        with pytest.raises(CdcError, match=reason) as raised:
            run(confirmed)
        confirmed = str(raised.value).split('"')[-2]
    assert run(confirmed).notes == {("events", "skipped, by offset.confirm_loss"): 2}
    assert lines(tmp_path / "out") == [{"n": 1}, {"n": 4}]
