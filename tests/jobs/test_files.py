"""Job files and input files: their faults, and the ways in which people save them."""

import json
import re
from pathlib import Path

import pytest

from cdc_assets.cli import main
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.jobs.api import check_job, run_job
from cdc_assets.jobs.graph import load_job
from cdc_assets.jobs.plugins import PLUGINS, UNSUPPORTED
from cdc_assets.jobs.run import last_run
from tests.jobs.jobs import step, topic_source, write

DATA = step("CustomDataSource", "t", schema='[{"id": 1, "city": "北京"}]')
OUT = step("FileSink", path="out.json")
COLUMNS = [{"field": "id", "type": "int"}, {"field": "city", "type": "string"}]
COLUMNS += [{"field": "day", "type": "date"}]
CITIES = [{"id": 1, "city": "北京", "day": "2027-01-31"}, {"id": 2, "city": "a,b", "day": None}]


class Nowhere:
    """For jobs that are only checked, which asks no broker."""

    address = "127.0.0.1:9"


def sql(text, table="u"):
    return step("Sql", table, sql=text)


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ([step("DataJion")], "no transform plugin 'DataJion'. Did you mean 'DataJoin'"),
        ([step("DataJavascript", script="x")], "DataJavascript is not supported"),
        ([step("FieldRemove", field="id", feild="x")], "unknown option 'feild'. Did you mean"),
        ([step("FieldRemove", feild="id")], "'field' is required. Is 'feild' a slip"),
        ([step("FieldRemove", "u", "tt", field="id")], "no step makes the table 'tt'"),
        ([sql("select * from t", "T")], "'T' is already made by source 1"),
        ([sql("select * from b", "a"), sql("select * from a", "b")], "cycle: a -> b -> a"),
        ([step("FieldRemove", field="town")], "t has no column 'town'. It has: id, city"),
        ([sql("select town from t")], r'transform 1 \(Sql\): .*"town" not found'),
        ([sql("select from from")], "the SQL cannot be read"),
        ([sql(f"select {'cast(' * 20}id{' as int)' * 20} from t")], "nested too deeply"),
        ([sql(f"select {'(' * 9999}id{')' * 9999} from t")], "nested too deeply"),
        ([sql("drop table t")], "must be one SELECT"),
        ([sql("select 1; select 2")], "must be one SELECT"),
        ([step("FieldRemove", field="id", parallelism="two")], "must be a whole number"),
    ],
)
def test_fault_is_named_before_anything_is_written(tmp_path, transforms, message):
    path = write(tmp_path, [DATA], transforms, [OUT | {"source_table_name": "t"}])
    for command in (check_job, run_job):
        with pytest.raises(ConfigError, match=message):
            command(path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "query",
    [
        "select count(*) from events",
        "select distinct id from events",
        "select id from events group by id",
        "select id, rank() over (order by id) from events",
        "select * from events limit 5",
        "select * from events a join events b on a.id = b.id",
        "select * from t left join events on t.id = events.id",
        "select * from events full join t on t.id = events.id",
        "select * from t where id in (select id from events)",
        "select id from events union select id from events",
        "with e as (select * from events) select max(id) from (select * from e) x",
    ],
)
def test_query_that_batches_would_make_wrong_is_refused(tmp_path, query):
    sources = [topic_source(Nowhere, "topic", {"id": 1}), DATA]
    with pytest.raises(ConfigError, match="needs all of a stream at once"):
        check_job(write(tmp_path, sources, [sql(query)], [OUT]))


def test_missing_comma_is_shown_by_line_and_column(tmp_path):
    (tmp_path / "job.json").write_text('{"source": [\n  {"a": "北京"}\n  {"b": 2}]}')
    with pytest.raises(ConfigError, match="line 3, column 3: Expecting ',' delimiter"):
        check_job(tmp_path / "job.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_job_file_from_windows_in_other_letter_case_runs(tmp_path, encoding):
    path = write(tmp_path, [DATA | {"id": 7, "name": ""}], [], [OUT])
    text = path.read_text().replace("plugin_name", "Plugin_Name").replace("FileSink", "filesink")
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    run_job(path)
    assert (tmp_path / "out.json").read_text() == '{"id":1,"city":"北京"}\n'


def test_check_draws_the_graph_and_shows_a_sample(tmp_path, capsys):
    split = {"select.result_table_name": ["big"], "select.big.where": "id > 1"}
    transforms = [step("DataSelector", "all", "events", **split)]
    sink = OUT | {"source_table_name": "big"}
    path = write(tmp_path, [topic_source(Nowhere, "topic", {"id": 1})], transforms, [sink])
    (tmp_path / "sample").write_text('{"id": 1}\n{"id": 22}\n')
    with pytest.raises(SystemExit, match="0"):
        main(["job", "check", str(path), "--sample", str(tmp_path / "sample")])
    assert capsys.readouterr().out.startswith(
        "job\n"
        "└─ events (KafkaTableStream): 2 rows\n"
        "   ├─ all (DataSelector): 2 rows; 1 in no branch\n"
        "   └─ big (DataSelector): 1 row\n"
        "      └─ sink_1 (FileSink): 1 row\n"
        "\nevents:\nid\n--\n1\n22\n"
    )
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize(
    "text",
    [
        '1,北京,2027-01-31\n2,"a,b",\n',
        '\ufeffid,city,day\r\n1,北京,2027-01-31\r\n,,\r\n\r\n2,"a,b",',
        "Cities of 2027\n\nDay;ID; City \n2027/1/31;1;北京\n;2;a,b\n",
        'id, city, day\n1, 北京, 2027-01-31\n2, "a,b", \n',
        "1\t北京\t2027-01-31\n2\ta,b\t\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, rows_of, text):
    (tmp_path / "in").write_bytes(text.encode())
    source = step("FileStreamSource", path="in", format__type="CSV", schema=json.dumps(COLUMNS))
    assert rows_of(source) == CITIES


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(json.dumps, CITIES)),
        "\ufeff" + "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in CITIES) + "\r\n",
        json.dumps(CITIES, indent=2),
        "\n".join(json.dumps(row)[:-1] + ", }" for row in CITIES),
    ],
)
def test_json_as_people_save_it(tmp_path, rows_of, text):
    (tmp_path / "in").write_bytes(text.encode())
    source = step("FileStreamSource", path="in", format__type="json", schema=CITIES[0])
    assert rows_of(source) == CITIES


@pytest.mark.parametrize(
    ("format", "data", "message"),
    [
        ("csv", b"1,a,2027-01-31\n2,b,01/02/03\n", "line 2: '01/02/03' under day is not DATE"),
        ("csv", b"1.5,a,\n", "line 1: '1.5' under id is not INT"),
        ("csv", b"1,a,\n2,b\n", "line 2: it has 2 values"),
        ("csv", "1,北京,\n".encode("gbk"), "not UTF-8"),
        ("json", b'{"id": 1}\n{"id": \n', "is not JSON"),
        ("csv", b"id,town,day\n1,a,\n", "line 1: the header lacks city"),
        ("json", b'{"ID": 1}\n', "writes 'ID' otherwise"),
        ("json", b'{"id": "one"}\n', "id is not BIGINT"),
    ],
)
def test_ambiguous_input_stops_the_job(tmp_path, rows_of, format, data, message):
    (tmp_path / "in").write_bytes(data)
    schema = COLUMNS if format == "csv" else CITIES[0]
    with pytest.raises(CdcError, match=message):
        rows_of(step("FileStreamSource", path="in", format__type=format, schema=schema))
    assert not (tmp_path / "out.json").exists()


def test_csv_and_console_sinks(tmp_path, capsys):
    data = step("CustomDataSource", "t", schema=[{"a": 'x,"y', "b": 1.50}, {"a": "", "b": None}])
    run_job(write(tmp_path, [data], [], [OUT | {"format": "csv"}, step("ConsoleSink")]))
    assert (tmp_path / "out.json").read_text() == 'a,b\n"x,""y",1.5\n"",\n'
    assert capsys.readouterr().out == 't> {"a":"x,\\"y","b":1.5}\nt> {"a":"","b":null}\n'


def test_docs_list_every_plugin_and_option():
    root = Path(__file__).parents[2]
    code = "".join(path.read_text() for path in (root / "cdc_assets/jobs").rglob("*.py"))
    options = re.findall(r'options\.\w+\(f?"(?:\{_BULK\})?([\w.-]+)"', code)
    names = [*UNSUPPORTED, *options, *(name for each in PLUGINS.values() for name in each)]
    page = (root / "docs/jobs.md").read_text()
    assert [name for name in names if name not in page] == []


def test_last_run_tells_a_failure_from_a_success(tmp_path):
    source = step("FileStreamSource", "t", path="in.txt", format__type="text")
    path = write(tmp_path, [source], [], [OUT])
    assert last_run(load_job(path)) is None
    with pytest.raises(CdcError, match="Cannot read"):
        run_job(path)
    assert last_run(load_job(path)).failed
    (tmp_path / "in.txt").write_text("a line")
    run_job(path)
    assert not last_run(load_job(path)).failed


def test_numbers_in_a_file_keep_their_digits(tmp_path, rows_of):
    (tmp_path / "in").write_text('{"a": 1.000000000000000001, "b": {"c": [1.000000000000000002]}}')
    schema = '{"a": 0.5, "b": {"c": [0.5]}}'
    source = step("FileStreamSource", path="in", format__type="json", schema=schema)
    query = sql("select cast(a as string) as a, cast(b.c[1] as string) as c from t")
    assert rows_of(source, query) == [{"a": "1.000000000000000001", "c": "1.000000000000000002"}]


def test_sample_with_an_empty_object_or_array_takes_any(rows_of):
    rows = [{"a": {}, "b": []}, {"a": {"x": [1, "y"]}, "b": [1, {"z": None}]}]
    assert rows_of(rows) == rows


def test_job_file_past_a_limit_is_refused_unread(tmp_path):
    path = tmp_path / "job.json"
    with path.open("wb") as file:
        # A hole, which takes no room, and is far more than there is memory for.
        file.truncate(200 << 30)
    with pytest.raises(ConfigError, match="is over 16 MB"):
        check_job(path)
    path.write_text("[" * 1_000_000)
    with pytest.raises(ConfigError, match="nested too deeply"):
        check_job(path)
    with pytest.raises(ConfigError, match="at most 500 steps"):
        check_job(write(tmp_path, [DATA] * 501, [], [OUT]))


@pytest.mark.parametrize(
    ("record", "message"),
    [('{"id": ' + "[" * 600 + "]" * 600 + "}", "500 levels"), ('{"id": "%s"}', "over 16 MB")],
    ids=["deep", "large"],
)
def test_record_past_a_limit_is_refused(tmp_path, rows_of, record, message):
    (tmp_path / "in").write_text(record.replace("%s", "x" * (40 << 20)))
    with pytest.raises(CdcError, match=message):
        rows_of(step("FileStreamSource", path="in", format__type="json", schema={"id": "a"}))


def test_nan_and_infinity_are_not_written_as_null(tmp_path, rows_of):
    (tmp_path / "in.csv").write_text("NaN\nInfinity\n-Infinity\n1.5\n")
    source = step(
        "FileStreamSource",
        path="in.csv",
        format__type="csv",
        schema=[{"field": "x", "type": "double"}],
    )
    assert [row["x"] for row in rows_of(source)] == ["NaN", "Infinity", "-Infinity", 1.5]
