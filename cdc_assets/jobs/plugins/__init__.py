"""The plugins, each a class of Filling's name. A module is imported when a job asks for it."""

from importlib import import_module

from cdc_assets.config.base import suggest
from cdc_assets.jobs.options import Options
from cdc_assets.jobs.step import Step

_FIELDS = ("Select", "Remove", "Rename", "Operation", "TypeConver", "Split", "JsonValue", "Order")
PLUGINS = {
    "source": {
        "KafkaTableStream": "kafka",
        "JdbcSource": "jdbc",
        "CustomDataSource": "files",
        "FileStreamSource": "files",
        "LakeChanges": "lake",
        "LakeTable": "lake",
    },
    "transform": {
        **dict.fromkeys(("Sql", "DataJoin", "DataSelector", "DataAggregates"), "transforms"),
        **dict.fromkeys(("EncodeBase64", "DecodeBase64"), "transforms"),
        **{f"Field{name}": "transforms" for name in _FIELDS},
    },
    "sink": {
        "Elasticsearch": "elasticsearch",
        "KafkaSink": "kafka",
        "JdbcSink": "jdbc",
        "FileSink": "files",
        "ConsoleSink": "files",
    },
}
# Filling's others, with what to do instead.
UNSUPPORTED = {
    "MysqlCdcSource": "Put the server under sources in cdc.yaml, and use LakeChanges.",
    "dataGenSource": "Use CustomDataSource for test rows.",
    "ElasticSearchSource": "Export the index to a file, for FileStreamSource.",
    "DataParsing": "Use FieldOperation with REGEXP_EXTRACT.",
    "DataFlattener": "Use Sql with UNNEST.",
    "FieldJavascript": "Write the script as SQL, in FieldOperation.",
    "DataJavascript": "Write the script as a SELECT, in Sql.",
    "ClickHouseSink": "Use KafkaSink, and ClickHouse's Kafka engine.",
}


def plugin(section: str, options: Options) -> type[Step]:
    wanted, known = options.name("plugin_name"), PLUGINS[section]
    for name, module in known.items():
        if name.lower() == wanted.lower():
            found: type[Step] = getattr(import_module(f"{__name__}.{module}"), name)
            return found
    for name, instead in UNSUPPORTED.items():
        if name.lower() == wanted.lower():
            raise options.fault(f"the plugin {name} is not supported. {instead}")
    raise options.fault(f"there is no {section} plugin {wanted!r}. {suggest(wanted, known)}")
