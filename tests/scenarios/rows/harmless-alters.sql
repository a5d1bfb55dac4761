CREATE TABLE codes (code VARCHAR(9) CHARACTER SET ascii PRIMARY KEY, tag TEXT CHARACTER SET ascii);
CREATE TABLE areas (
  id INT PRIMARY KEY, label VARCHAR(9), side INT, gone TIMESTAMP NULL,
  area INT AS (side * side) VIRTUAL, live INT AS (IF(gone IS NULL, 1, NULL)) VIRTUAL,
  twice INT AS (side * 2) STORED
);
CREATE TABLE bins (id INT PRIMARY KEY);
CREATE PROCEDURE migrate() BEGIN CREATE TEMPORARY TABLE todo (id INT); INSERT INTO todo VALUES (1); ALTER TABLE bins ADD n INT DEFAULT 4; CREATE INDEX by_n ON bins (n); DROP TEMPORARY TABLE todo; END;
INSERT INTO codes VALUES ('a', 'b'), ('c', NULL);
INSERT INTO areas (id, label, side) VALUES (1, 'small', 2);
INSERT INTO bins VALUES (1);
-- sync
ALTER TABLE codes CONVERT TO CHARACTER SET utf8mb4, ADD lit BOOL NOT NULL DEFAULT b'1';
UPDATE codes SET tag = 'é' WHERE code = 'a';
ALTER TABLE areas MODIFY label VARCHAR(30);
INSERT INTO areas (id, label, side) VALUES (2, 'large', 9);
CALL migrate();
-- sync, reading at most 8 rows
