"""Reading the lake as a user of Hive does, and comparing that with MySQL."""

from collections import Counter

import numpy as np
from pydantic import SecretStr

from cdc_assets.config.lake import KerberosSettings
from cdc_assets.hive import hiveserver
from cdc_assets.model.types import BINARY, GEOMETRY
from tests.pipeline import MOMENTS, comparable, source_columns, source_rows


class Reader:
    def __init__(self, url, kerberos=None):
        self.url, self.kerberos = url, kerberos
        # The sections of cdc.yaml that make this server the catalog.
        self.sections = {"catalog": {"url": url}, "kerberos": kerberos}

    def session(self):
        return hiveserver.connect(
            SecretStr(self.url), self.kerberos and KerberosSettings(**self.kerberos)
        )

    def sql(self, *statements):
        """In a new session, since Spark remembers the files that an old one saw."""
        with self.session() as session:
            return [session.execute(statement) for statement in statements][-1]

    def assert_equal(self, pipeline):
        """Every current table has the rows that a SELECT on MySQL gives."""
        with self.session() as session:
            for table in pipeline.lake().tables():
                kinds = source_columns(pipeline.server, *table.name)
                expected = source_rows(pipeline.server, *table.name, kinds)
                name = "`{}`.`{}`".format(*table.id.split("."))
                columns = [row[0].strip() for row in session.execute(f"DESCRIBE {name}")]
                items = ", ".join(
                    _selected(f"`{column}`", kind)
                    for column, kind in zip(columns, kinds.values(), strict=True)
                )
                rows = session.execute(f"SELECT {items} FROM {name}")
                actual = Counter(tuple(map(_comparable, row, kinds.values())) for row in rows)
                missing, extra = list(expected - actual)[:3], list(actual - expected)[:3]
                assert not missing and not extra, (
                    f"{name} lacks {missing!r:.600}, has {extra!r:.600}"
                )


def _selected(column, kind):
    if kind in BINARY | GEOMETRY:
        return f"hex({column})"
    return f"CAST({column} AS string)" if kind in MOMENTS else column


def _comparable(value, kind):
    if kind in BINARY | GEOMETRY and value is not None:
        return bytes.fromhex(value)
    # Thrift sends a float as the double with the same shortest digits.
    return float(np.float32(value)) if kind == "float" and value else comparable(value, kind)
