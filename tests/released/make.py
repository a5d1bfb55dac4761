"""Write a small lake with one of everything, and what it must read as.

    python -m tests.released.make format-2

Run it once for each new format, and never again for an old one.
"""

import json
import sys
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import cdc_assets
from cdc_assets.tables import ranges
from tests.pipeline import Pipeline
from tests.released.reading import answers
from tests.servers.mysql import start

SETTINGS = {
    "tables": {
        "shop.orders": {"daily": True, "history": True, "partition_by": ["country"]},
        "shop.users": {"hash": ["email"], "drop": ["secret"], "deletes": "keep"},
        "shop.parts": {"from": "shop.part_*"},
    },
    "hash_key": "the key of the released test lakes",
    "sinks": {"hudi": {"type": "hudi", "url": "hudi", "include": "shop.users", "hive_sync": False}},
}
DAYS = (
    """SET sql_mode = '';
    CREATE TABLE users (id INT PRIMARY KEY, email TEXT, secret TEXT);
    CREATE TABLE orders (id BIGINT UNSIGNED PRIMARY KEY, user_id INT, country CHAR(2), n INT,
      total DECIMAL(9,2), due DATE, at TIMESTAMP(3) NULL, body JSON, bits BLOB, f FLOAT,
      FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE);
    CREATE TABLE `日志` (line TEXT);
    CREATE TABLE patched (id INT PRIMARY KEY, v INT);
    INSERT INTO patched VALUES (1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (6, 0), (7, 0), (8, 0);
    CREATE TABLE part_1 (id INT PRIMARY KEY);
    CREATE TABLE part_2 (id INT PRIMARY KEY, more INT);
    INSERT INTO users VALUES (1, 'a@example.com', 's'), (2, 'b@example.com', 's');
    INSERT INTO orders VALUES (1, 1, 'DE', 1, 1.50, '0000-00-00', '2027-01-01', '[1]',
      0xFF, 0.1);""",
    """INSERT INTO orders (id, user_id, country) VALUES (2, 2, 'CN'), (3, 1, NULL);
    INSERT INTO `日志` VALUES ('x'), ('x'), (NULL);
    INSERT INTO part_1 VALUES (1);
    INSERT INTO part_2 VALUES (1, 2);
    ALTER TABLE orders ADD tier INT DEFAULT 7, MODIFY n BIGINT, DROP f;
    DELETE FROM users WHERE id = 2;""",
    """SET binlog_row_image = MINIMAL;
    UPDATE orders SET id = 4, n = 5 WHERE id = 1;
    ALTER TABLE orders MODIFY total DECIMAL(9,1);
    UPDATE patched SET v = 1 WHERE id = 1;
    DELETE FROM patched WHERE id = 2;
    DELETE FROM `日志` LIMIT 1;
    RENAME TABLE `日志` TO lines_read;""",
)
# Captured, but left for a later release to merge.
UNMERGED = """UPDATE orders SET tier = 8 WHERE id = 3;
INSERT INTO lines_read VALUES ('y');
INSERT INTO patched VALUES (2, 2);"""


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


@mock.patch.multiple(ranges, DELTA_MIN_BYTES=0, DELTA_SHARE=0.5)
def main(name):
    with tempfile.TemporaryDirectory() as temporary, start("8.4", Path(temporary, "db")) as server:
        folder, config = Path(temporary, "work"), Path(temporary, "work/cdc.yaml")
        server.sql(
            "CREATE USER cdc; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc"
        )
        source = {"url": server.url.replace("root", "cdc")}
        with Pipeline(server, folder, "shop", source, **SETTINGS) as pipeline:
            for ago, script in zip((2, 1, 0), DAYS, strict=True):
                clock = f"SET timestamp = UNIX_TIMESTAMP(NOW(6)) - {ago * 86400}"
                server.sql("SET GLOBAL init_connect = %s", clock)
                pipeline.run(script)
                pipeline.sync()
            moment = datetime.now(UTC).isoformat()
            assert pipeline.lake().current(pipeline.table("patched")).has_deltas
            cdc_assets.compact(config)
            pipeline.run(UNMERGED)
            cdc_assets.capture(config)
        with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "w:xz") as archive:
            archive.add(folder, ".", filter=without_owner)
        expected = json.dumps(answers(config, moment), indent=1, ensure_ascii=False)
        Path(__file__).with_name(f"{name}.json").write_text(expected + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
