"""A small shop whose customers never stop ordering."""

import contextlib
import json
import random
import threading
import time
from collections.abc import Iterator
from typing import Any

import pymysql

from cdc_assets.demo.server import Server

CUSTOMERS, PRODUCTS, PAST_ORDERS = 1000, 50, 20_000
ACTIONS_PER_SECOND = 10
PAST_DAYS, ACTIONS_PER_PAST_DAY = 4, 300
Transaction = list[tuple[str, tuple[object, ...]]]

_TABLES = """
CREATE DATABASE shop;
USE shop;
CREATE TABLE customers (
    id INT AUTO_INCREMENT PRIMARY KEY,
    name VARCHAR(80) NOT NULL,
    email VARCHAR(120) NOT NULL,
    country CHAR(2) NOT NULL,
    joined_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE TABLE products (
    id INT PRIMARY KEY,
    name VARCHAR(80) NOT NULL,
    price DECIMAL(8, 2) NOT NULL,
    stock INT NOT NULL
);
CREATE TABLE orders (
    id BIGINT AUTO_INCREMENT PRIMARY KEY,
    customer_id INT NOT NULL,
    product_id INT NOT NULL,
    quantity TINYINT NOT NULL,
    total DECIMAL(10, 2) NOT NULL,
    status ENUM('placed', 'paid', 'shipped') NOT NULL DEFAULT 'placed',
    details JSON,
    placed_at TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3),
    KEY (status)
)
"""
_PAST = f"""
USE shop;
SET cte_max_recursion_depth = {PAST_ORDERS};
CREATE TEMPORARY TABLE numbers
    WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < {PAST_ORDERS})
    SELECT n FROM up;
INSERT INTO customers (name, email, country)
    SELECT CONCAT('Customer ', n), CONCAT('customer', n, '@example.com'),
        ELT(1 + FLOOR(5 * POW(RAND(1), 2)), 'CN', 'US', 'DE', 'BR', 'JP')
    FROM numbers WHERE n <= {CUSTOMERS};
INSERT INTO products
    SELECT n, CONCAT(ELT(1 + n % 5, 'Teapot', 'Lamp', 'Kite', 'Café mug', '毛笔'), ' no. ', n),
        2 + 60 * RAND(2), 100000
    FROM numbers WHERE n <= {PRODUCTS};
INSERT INTO orders (customer_id, product_id, quantity, total, status, placed_at)
    SELECT 1 + FLOOR({CUSTOMERS} * RAND(3)), id, 1 + n % 3, price * (1 + n % 3), 'shipped',
        NOW(3) - INTERVAL {PAST_DAYS} DAY - INTERVAL {PAST_ORDERS} - n MINUTE
    FROM numbers JOIN products ON id = 1 + n % {PRODUCTS} ORDER BY n
"""


def open_shop(server: Server) -> None:
    server.sql(_TABLES)
    server.sql(_PAST)


def past_days(server: Server) -> Iterator[None]:
    """Live through the last few days at once, pausing after each for the lake to read it."""
    with server.connect() as connection:
        for days in range(PAST_DAYS, 0, -1):
            then = f"SET timestamp = {int(time.time()) - days * 86400}"
            # Every new session but root's, and so capture's, now finds the clock set back.
            server.sql("SET GLOBAL init_connect = %s", then)
            connection.query(then)
            for _ in range(ACTIONS_PER_PAST_DAY):
                _transact(connection)
            yield
    server.sql("SET GLOBAL init_connect = ''")


def trade(connection: "pymysql.Connection[Any]", closing: threading.Event) -> None:
    """Insert, update and delete rows until closing time, or until the server stops."""
    # A signal to the whole process group reaches the server before the shop has closed.
    with contextlib.suppress(pymysql.OperationalError), connection:
        while not closing.wait(random.expovariate(ACTIONS_PER_SECOND)):
            _transact(connection)


def _transact(connection: "pymysql.Connection[Any]") -> None:
    connection.begin()
    with connection.cursor() as cursor:
        for statement, values in _action():
            cursor.execute(statement, values)
    connection.commit()


def _action() -> Transaction:
    customer, product = random.randint(1, CUSTOMERS), random.randint(1, PRODUCTS)
    quantity, number = random.randint(1, 3), random.randrange(10**4, 10**6)
    details = json.dumps({"gift": random.random() < 0.2, "via": random.choice(["web", "app"])})
    order: Transaction = [
        (
            "INSERT INTO shop.orders (customer_id, product_id, quantity, total, details)"
            " SELECT %s, id, %s, price * %s, %s FROM shop.products WHERE id = %s",
            (customer, quantity, quantity, details, product),
        ),
        ("UPDATE shop.products SET stock = stock - %s WHERE id = %s", (quantity, product)),
    ]
    advance = "UPDATE shop.orders SET status = %s WHERE status = %s ORDER BY id LIMIT 1"
    cancel = "DELETE FROM shop.orders WHERE status = %s ORDER BY id DESC LIMIT 1"
    join = "INSERT INTO shop.customers (name, email, country) VALUES (%s, %s, 'DE')"
    actions: list[Transaction] = [
        order,
        [(advance, ("paid", "placed"))],
        [(advance, ("shipped", "paid"))],
        [(cancel, ("placed",))],
        [(join, (f"Customer {number}", f"customer{number}@example.com"))],
    ]
    return random.choices(actions, weights=[36, 30, 27, 4, 3])[0]
