-- MariaDB's conditional clauses, hashed keys, sequences and system versioning.
-- servers: mariadb
CREATE TABLE t (id INT PRIMARY KEY, body TEXT, UNIQUE (body));
CREATE TABLE versioned (id INT PRIMARY KEY, v INT) WITH SYSTEM VERSIONING;
CREATE SEQUENCE numbers NOCACHE;
INSERT INTO t VALUES (1, 'one');
INSERT INTO versioned VALUES (1, 1), (2, 2);
-- sync
ALTER TABLE t NOWAIT ADD IF NOT EXISTS body INT, ADD IF NOT EXISTS n INT DEFAULT 4, DROP IF EXISTS nothing;
INSERT INTO t VALUES (NEXT VALUE FOR numbers + 1, 'two', 2);
SET STATEMENT lock_wait_timeout = 5 FOR ALTER TABLE t MODIFY IF EXISTS n BIGINT, DROP INDEX IF EXISTS body;
ALTER TABLE t ADD u UUID NOT NULL, ADD doc JSON DEFAULT '{"a": 1}';
INSERT INTO t VALUES (3, 'two', 3, UUID(), '[]');
CREATE TABLE r (a INT);
INSERT INTO r VALUES (1);
CREATE OR REPLACE TABLE r AS SELECT id, body FROM t;
-- sync
UPDATE versioned SET v = 3 WHERE id = 1;
DELETE FROM versioned WHERE id = 2;
ALTER IGNORE TABLE r ADD UNIQUE (body(3));
-- sync, reading again
ALTER TABLE versioned DROP SYSTEM VERSIONING;
ALTER TABLE t ADD SYSTEM VERSIONING;
DELETE FROM t WHERE id = 1;
INSERT INTO versioned VALUES (2, 5);
-- sync, reading again
ALTER IGNORE TABLE r ADD spare INT DEFAULT 3, ADD INDEX (spare);
-- sync
