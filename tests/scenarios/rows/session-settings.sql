-- The client's character set decides what a literal means.
SET sql_mode = '';
CREATE TABLE t (id INT PRIMARY KEY) CHARACTER SET latin1;
CREATE TABLE u (id INT PRIMARY KEY);
CREATE TABLE v (id INT PRIMARY KEY);
CREATE TABLE w (id INT PRIMARY KEY);
INSERT INTO t VALUES (1);
INSERT INTO u VALUES (1);
INSERT INTO v VALUES (1);
INSERT INTO w VALUES (1);
-- sync
SET NAMES binary;
ALTER TABLE t ADD word VARCHAR(20) NOT NULL DEFAULT 'naïve';
SET NAMES utf8;
ALTER TABLE u ADD sign ENUM('🌵', 'none');
SET NAMES utf8mb4, character_set_connection = latin1;
ALTER TABLE v ADD word VARCHAR(20) DEFAULT '雪';
SET character_set_connection = utf16;
ALTER TABLE w ADD bytes VARBINARY(20) DEFAULT 'ab';
SET NAMES utf8mb4;
INSERT INTO u VALUES (2, 1);
-- sync, reading again
-- As in the output of mysqldump.
SET character_set_client = utf8;
ALTER TABLE u ADD word VARCHAR(20) DEFAULT '雪é';
SET NAMES utf8mb4;
-- sync
