-- servers: 8.4 9 5.7
-- A generated column that reads a TIMESTAMP has the value of the session that computed it.
SET time_zone = '+09:00';
CREATE TABLE kept (id INT PRIMARY KEY, at TIMESTAMP NULL, day DATE AS (DATE(at)) STORED);
CREATE TABLE shown (id INT PRIMARY KEY, at TIMESTAMP NULL, day DATE AS (DATE(at)) VIRTUAL);
INSERT INTO kept (id, at) VALUES (1, '2026-03-02 01:00:00');
-- sync
INSERT INTO shown (id, at) VALUES (1, '2026-03-02 01:00:00');
SET time_zone = '+00:00';
ALTER TABLE kept FORCE, ALGORITHM=COPY;
-- sync, reading again
