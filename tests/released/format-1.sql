-- What made the tables of format-1.tar.xz.
SET sql_mode = '';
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
  0xFF, 0.1);
INSERT INTO orders (id, user_id, country) VALUES (2, 2, 'CN'), (3, 1, NULL);
INSERT INTO `日志` VALUES ('x'), ('x'), (NULL);
INSERT INTO part_1 VALUES (1);
INSERT INTO part_2 VALUES (1, 2);
ALTER TABLE orders ADD tier INT DEFAULT 7, MODIFY n BIGINT, DROP f;
DELETE FROM users WHERE id = 2;
SET binlog_row_image = MINIMAL;
UPDATE orders SET id = 4, n = 5 WHERE id = 1;
ALTER TABLE orders MODIFY total DECIMAL(9,1);
UPDATE patched SET v = 1 WHERE id = 1;
DELETE FROM patched WHERE id = 2;
DELETE FROM `日志` LIMIT 1;
RENAME TABLE `日志` TO lines_read;
UPDATE orders SET tier = 8 WHERE id = 3;
INSERT INTO lines_read VALUES ('y');
INSERT INTO patched VALUES (2, 2);
