"""One seed: its features, its rounds of work and disturbances, and the checks after each.

A seed fixes the statements and the disturbances, but not how threads interleave.
"""

import json
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

import cdc_assets
from cdc_assets.config import load_config
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.lake.stream import Stream
from cdc_assets.mysql.connection import connect
from cdc_assets.steps.open import open_lake
from tests.iceberg.readers import assert_iceberg_equal
from tests.kafka.downstream import Downstream
from tests.lakes import assert_folders_have_each_change_once, end_grace, files_holding
from tests.scenarios.soak import checks, commands
from tests.scenarios.soak.workload import DATABASE, SHOP, RandomTables, Shop
from tests.servers.kafka import MockBroker
from tests.servers.replication import purge
from tests.sinks.hudi_readers import SINK
from tests.sources.canal_relay import CanalRelay

FEATURES = (
    *(
        "masks",
        "expressions",
        "late mask",
        "hudi",
        "envelope",
        "kafka sink",
        "kept deletes",
        "partitions",
    ),
    *("history", "days", "retention", "erase", "grants", "kafka source", "snapshot_from"),
    *("purge", "iceberg"),
)
DAYS = 30


class Follower:
    """A lake, with what earlier checks saw in it."""

    def __init__(self, folder, settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.config, self.settings = folder, folder / "cdc.yaml", settings
        self.models, self.days, self.seen = {}, {}, set()
        # Text that no file may hold: of any folder, and of the lake's own.
        self.forbidden, self.forbidden_in_lake = [], []
        self.save()

    def save(self):
        (new := self.config.with_suffix(".new")).write_text(json.dumps(self.settings))
        new.replace(self.config)

    def lake(self):
        return open_lake(load_config(self.config))

    def assert_no_leak(self):
        found = files_holding(self.folder, *self.forbidden)
        found += files_holding(self.folder / "lake", *self.forbidden_in_lake)
        assert not found, f"{self.folder.name}: {found[:9]} hold masked or erased values"


class Scenario:
    """`sink_broker` is a real one. The mock also hands out the messages of aborted transactions."""

    def __init__(self, servers, seed, folder, features, sink_broker=None):
        self.sink_broker = sink_broker
        self.servers, self.seed, self.folder, self.features = servers, seed, folder, features
        self.random = random.Random(seed)
        self.history = [f"-- features: {', '.join(sorted(features))}"]
        self.day, self.erasable, self.checked = 0, [], False

    def run(self, rounds):
        """Raise if a lake ever differs from the server, leaks, or reports a fault of its own."""
        with ExitStack() as self.exits:
            self.exits.callback(self.save_history)
            self.exits.enter_context(commands.patched())
            self.start()
            for _ in range(rounds):
                for _ in range(self.random.randint(1, 2)):
                    self.work(self.random.randint(5, 40))
                    self.disturb(self.random.choice(self.followers))
                if "purge" in self.features and self.checked and self.random.random() < 0.3:
                    self.lose_log()
                self.check()
                self.next_day()

    def save_history(self):
        (self.folder / "history.sql").write_text("\n".join(self.history) + "\n")

    def start(self):
        primary, enter = self.servers.primary, self.exits.enter_context
        self.servers.prepare((DATABASE, SHOP))
        self.set_clock()
        self.exits.callback(self.servers.set_clock, None)
        session = enter(primary.connect(database=DATABASE))
        conn = enter(connect(MySQLSource(url=primary.url)))
        self.tables = RandomTables(session, conn, self.seed, self.history, self.servers.replica)
        self.relay = enter(closing(CanalRelay(primary)))
        self.shop = Shop(self.relay, self.seed, self.history, "expressions" in self.features)
        self.broker = enter(MockBroker())
        self.sink_broker = self.sink_broker or self.broker
        self.main = Follower(self.folder / "main", self.binlog_settings())
        self.followers = [self.main]
        if "kafka source" in self.features:
            self.topic = Downstream(self.broker, self.folder / "kafka", "canal-json")
            if "snapshot_from" in self.features:
                self.topic.configure(snapshot_from=primary.url)
            settings = self.topic.settings | self.table_settings(SHOP)
            self.followers.append(Follower(self.folder / "kafka", settings))
        for follower in self.followers:
            follower.forbidden += ["private-"] if "masks" in self.features else []
        self.servers.catch_up()

    def table_settings(self, *databases):
        has, common = self.features.__contains__, {"history": "history" in self.features}
        common |= {"daily": has("days"), "deletes": "keep" if has("kept deletes") else "remove"}
        common |= {"retention": "1d"} if has("retention") else {}
        tables = {f"{database}.*": common for database in databases} | {"shop.people": {}}
        if has("masks"):
            tables["shop.users"] = {"drop": "pin", "hash": "email", "allow_missing": True}
            if DATABASE in databases and self.random.random() < 0.5:
                tables[f"{DATABASE}.t*"] = {"drop": "a", "hash": "b", "allow_missing": True}
        return {"tables": tables, "hash_key": checks.HASH_KEY}

    def binlog_settings(self):
        source = {"url": self.servers.url, "include": [f"{DATABASE}.*", f"{SHOP}.*"]}
        source["exclude"] = self.random.choice(([], [], [], ["*.t1"]))
        self.sink_topic = self.sink_broker.topic(4)
        to_kafka = {"url": self.sink_broker.url, "format": "json", "topic": self.sink_topic}
        sinks = {
            "hudi": SINK,
            "envelope": {"type": "envelope", "url": "envelope"},
            "kafka sink": {"type": "kafka", "include": "shop.people", "snapshot": True} | to_kafka,
        }
        sinks = {name.split()[0]: sink for name, sink in sinks.items() if name in self.features}
        return {"sources": {"main": source}, "sinks": sinks} | self.table_settings(DATABASE, SHOP)

    def work(self, steps, pause=0):
        for _ in range(steps):
            (self.shop if self.shop.random.random() < 0.4 else self.tables).step()
            if "kafka source" in self.features and self.shop.random.random() < 0.1:
                self.relay.flush(self.topic)
            time.sleep(pause)

    def disturb(self, follower):
        """Run up to three commands at once, under load, and kill some of them."""
        rng, people = self.random, follower.settings["tables"]["shop.people"]
        # Only these may run before there is a lake.
        names = list(commands.COMMANDS) if self.checked else ["capture", "sync", "snapshot again"]
        if follower is not self.main and "snapshot_from" not in self.features:
            names = [name for name in names if not name.startswith(("snapshot", "verify"))]
        elif follower is not self.main:
            # MySQL is ahead of the topic.
            names = [name for name in names if not name.startswith("verify")]
        chosen = {
            f"{n}. {name}": commands.COMMANDS[name]
            for n, name in enumerate(rng.choices(names, k=rng.choice((1, 1, 2, 3))))
        }
        excuses, outage, finish = [], nullcontext(), None
        event = rng.choice(("erase", "erase", "partitions", "late mask", "grants", "replica"))
        if not self.checked or event not in self.features:
            event = None
        elif event == "erase" and self.erasable:
            keys = rng.sample(self.erasable, min(3, len(self.erasable)))
            finish = chosen[f"erase {keys}"] = partial(commands.erase, keys)
            follower.forbidden += [f"person-{key}-" for key in keys]
            follower.seen -= set(keys)
            follower.days.clear()
        elif event == "partitions":
            people["partition_by"] = [] if people.get("partition_by") else ["land"]
            # Hudi cannot change a table's partitions, and its error asks for this.
            shutil.rmtree(follower.folder / "hudi/shop/people", ignore_errors=True)
        elif event == "late mask" and "drop" not in people:
            people["drop"] = ["phone"]
            finish = chosen["confirm masks"] = cdc_assets.confirm_masks
            follower.forbidden_in_lake.append("phone-")
            excuses += ["confirm-masks", "changed while this run was under way"]
        elif event == "grants" and follower is self.main:
            outage = self.servers.grant_revoked(rng.choice((DATABASE, SHOP)))
            excuses.append("SELECT")
        elif event == "replica":
            outage = self.servers.replica_stopped()
            excuses.append("replica")
        follower.save()
        kills = {name: rng.randint(1, 120) for name in chosen if rng.random() < 0.2}
        self.history.append(f"-- {follower.folder.name}: {event}, {list(chosen)}, kills {kills}")
        with outage, ThreadPoolExecutor(5) as pool:
            running = [pool.submit(self.work, rng.choice((0, 10, 40)), 0.01)]
            for name, command in chosen.items():
                run = partial(commands.kill, kills[name]) if name in kills else commands.run
                running.append(pool.submit(run, command, follower.config, excuses))
            for each in running:
                each.result()
        self.history.append("-- they have ended")
        if finish and any(chosen[name] is finish for name in kills):
            finish(follower.config)
        if finish:
            follower.assert_no_leak()

    def lose_log(self):
        self.check()
        self.work(self.random.randint(5, 40))
        self.history.append("-- the binlog is purged")
        self.servers.catch_up()
        purge(self.servers.source)

    def check(self):
        self.history.append("-- check")
        self.servers.catch_up()
        if "kafka source" in self.features:
            self.relay.flush(self.topic)
        for follower in self.followers:
            commands.join_open_day(follower.config)
            cdc_assets.sync(follower.config)
            if "days" in self.features and self.random.random() < 0.5:
                self.history.append("-- compact, with no grace period")
                with pytest.MonkeyPatch.context() as patch:
                    end_grace(patch)
                    cdc_assets.compact(follower.config)
            self.check_tables(follower)
            if "iceberg" in self.features:
                assert_iceberg_equal(follower.lake())
            assert_folders_have_each_change_once(follower.lake())
            follower.assert_no_leak()
        present = {n for (n,) in self.servers.source.sql("SELECT id FROM shop.people")}
        self.erasable = [n for n in self.shop.people if n not in present]
        self.checked = self.shop.users_ddl = True

    def check_tables(self, follower):
        lake, server = follower.lake(), self.servers.source
        [source] = lake.config.sources.values()
        databases = (DATABASE, SHOP) if follower is self.main else (SHOP,)
        listed = [name for name in self.servers.tables(databases) if source.selects(name)]
        assert {table.name for table in lake.tables()} == set(listed), follower.folder
        models, follower.models = follower.models, {}
        for table in lake.tables():
            if table.incomplete and follower is not self.main:
                assert "snapshot_from" not in self.features, table.incomplete
                continue
            schema, stored = Stream(lake, table).schema(), checks.select(lake, table)
            rows, what = checks.live(stored), f"{follower.folder.name}'s {table.name}"
            if not self.features & {"masks", "late mask"}:
                assert not any(column.mask for column in schema.columns), what
            checks.assert_equals_source(what, rows, server, table.name, schema)
            if "history" in self.features:
                checks.assert_history_equals_source(lake, table, server)
            if "hudi" in self.features and follower is self.main:
                checks.assert_hudi_equals_source(lake, table, server, follower.folder / "hudi")
            if table.id in models and "changes" in self.features:
                models[table.id].assert_leads_to(lake, table, rows)
            follower.models[table.id] = checks.IncrementalModel(lake, table, rows)
            if table.name.table == "people":
                self.check_people(follower, lake, table, stored)

    def check_people(self, follower, lake, table, stored):
        rows = checks.live(stored)
        if "kept deletes" in self.features:
            assert follower.seen <= set(stored["id"].to_pylist())
            follower.seen = set(stored["id"].to_pylist())
        if follower is not self.main:
            return
        if "kafka sink" in self.features:
            checks.assert_topic_adds_up(self.sink_broker.read(self.sink_topic), rows)
        if "days" in self.features:
            today = self.noon().date().isoformat()
            follower.days.pop(today, None)
            for dt, expected in follower.days.items():
                found = checks.select(lake, table, "_daily", f"WHERE dt = '{dt}'")
                assert found.select(["id", "name"]).sort_by("id").to_pydict() == expected, dt
            follower.days[today] = rows.select(["id", "name"]).sort_by("id").to_pydict()

    def noon(self):
        today = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)
        self.first_noon = getattr(self, "first_noon", today - timedelta(days=DAYS))
        return self.first_noon + timedelta(days=self.day)

    def set_clock(self):
        if "days" in self.features:
            self.servers.set_clock(self.noon())

    def next_day(self):
        self.day += 1
        self.set_clock()


def draw_features(seed, servers, without=()):
    rng = random.Random(f"features {seed}")
    share = rng.choice((0.1, 0.4, 0.4, 0.8))
    drawn = {each for each in FEATURES if rng.random() < share} | {"changes"}
    return (drawn | ({"replica"} if servers.replica else set())) - set(without)
