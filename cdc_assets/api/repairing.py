"""The commands that check, tidy and repair the lake."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from cdc_assets.api.arguments import Names, Settings, config_of, many, open_checked, unless
from cdc_assets.api.restarting import restarting
from cdc_assets.lake import Lake
from cdc_assets.model.reports import faults_of
from cdc_assets.model.stream import Table
from cdc_assets.sources import source_of

if TYPE_CHECKING:
    from cdc_assets.model.kafka import DeadLetters
    from cdc_assets.model.plans import SourcePlan
    from cdc_assets.model.reports import Outcome, Verdict
    from cdc_assets.steps.doctor import Diagnosis
    from cdc_assets.steps.erase import Erased
    from cdc_assets.steps.reencode import Reencoded


@restarting
def verify(
    config: Settings = None,
    *,
    source: str | None = None,
    tables: Names = (),
    repair: bool = False,
) -> "list[Verdict]":
    """Compare the lake with MySQL. The other arguments are those of `sync`.

    Args:
        repair: Put right what differs. A difference is no error, but is in its table's verdict.

    Example:
        wrong = [each.table.name for each in cdc_assets.verify() if each.differing]
    """
    from cdc_assets.steps.verify import verify

    lake = open_checked(config, source)
    return verify(lake, lake.tables(source, many(tables)), repair=repair).verdicts


def unreadable(
    config: Settings = None,
    *,
    source: str | None = None,
    action: Literal["replay", "discard"] | None = None,
) -> "dict[str, list[DeadLetters]]":
    """List each Kafka source's dead letters. The other arguments are those of `sync`.

    Args:
        action: First read them again, or give them up.

    Example:
        left = cdc_assets.unreadable(source="bus", action="replay")["bus"]
    """
    from cdc_assets.steps import unreadable as step

    lake, found = open_checked(config, source), {}
    for name in lake.config.sources:
        if source in (None, name) and source_of(lake.config, name).has_dead_letters:
            if action:
                {"replay": step.replay, "discard": step.discard}[action](lake, name)
            found[name] = step.unreadable(lake, name)
    return found


@restarting
def compact(
    config: Settings = None, *, source: str | None = None, tables: Names = (), days: Names = ()
) -> "dict[str, list[Outcome]]":
    """Compact past days, build daily and history, and clean up. Also takes `sync`'s arguments.

    Args:
        days: Only these days. Left out: those that are over and not done yet.

    Example:
        cdc_assets.compact(days=["2027-01-31"])["compacted"]
    """
    from cdc_assets.steps.upkeep import upkeep

    lake = open_checked(config, source)
    done = dict(upkeep(lake, lake.tables(source, many(tables), retired=True), many(days) or None))
    return unless(faults_of(each for step in done.values() for each in step), done)


@restarting
def erase(
    table: str,
    keys: Names = (),
    config: Settings = None,
    *,
    where: str | None = None,
    past_only: bool = False,
    dry_run: bool = False,
) -> "Erased":
    """Remove rows from every file of a table. It refuses a row that MySQL still has.

    Args:
        table: As database.table.
        keys: The rows' keys. One of several columns is written "7,eu".
        config: The path of a cdc.yaml, or a loaded one.
        where: In place of keys, a condition in DuckDB's SQL. Every row that ever met it goes.
        past_only: Keep the current version of a row that MySQL still has.
        dry_run: Only count what would go.

    Example:
        >>> erase("shop.users", where="email = 'ann@example.com'", dry_run=True).rows
    """
    from cdc_assets.steps.erase import erase

    texts = [str(key) for key in many(keys)]
    return erase(
        open_checked(config), table, texts, where=where, past_only=past_only, dry_run=dry_run
    )


def reencode(config: Settings = None) -> "Reencoded":
    """Rewrite every file with times in `lake.timestamps`, or as the catalog's server needs them."""
    from cdc_assets.steps.reencode import reencode

    return reencode(config_of(config))


def forget(table: str, config: Settings = None) -> list[Table]:
    """Remove every file of a retired `table`. `config` is as for `sync`.

    Example:
        cdc_assets.forget("shop.old_orders")
    """
    from cdc_assets.steps.forget import forget

    return forget(open_checked(config), table)


def confirm_masks(config: Settings = None) -> list[Table]:
    """Give the lake the masks that `config` has now, and return the tables changed.

    Example:
        cdc_assets.confirm_masks("cdc.yaml")
    """
    from cdc_assets.steps.masks import confirm_masks

    return confirm_masks(Lake(config_of(config)))


def plan(config: Settings = None, *, source: str | None = None) -> "list[SourcePlan]":
    """Tell what `sync` would read in full, and about how long that takes. It makes no lake.

    Example:
        seconds = sum(each.seconds for each in cdc_assets.plan())
    """
    from cdc_assets.steps.plan import plan

    return plan(config_of(config), source)


def doctor(config: Settings = None) -> "Iterator[Diagnosis]":
    """Check each system that `config` names, as the result is iterated over.

    Example:
        faults = [each.text for each in cdc_assets.doctor() if each.level == "fault"]
    """
    from cdc_assets.steps.doctor import diagnose, system_checks

    config = config_of(config)
    checks = system_checks(config)
    if config.jobs:
        from cdc_assets.jobs.status import job_checks

        checks |= job_checks(config)
    return diagnose(checks)
