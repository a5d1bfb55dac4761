"""The commands that check, tidy or remove what the lake holds."""

from typing import Annotated, Literal

import typer

import cdc_assets
from cdc_assets.cli.options import DEFAULT, ConfigPath, Source, Tables, new_app
from cdc_assets.cli.terminal import count, say, visible

app = new_app()
TableName = Annotated[str, typer.Argument(metavar="TABLE", help="As database.table.")]


@app.command()
def verify(
    config: ConfigPath = DEFAULT,
    source: Source = None,
    table: Tables = None,
    repair: Annotated[bool, typer.Option("--repair", help="Repair what differs.")] = False,
) -> None:
    """Compare the lake with MySQL, and name the rows that differ."""
    verdicts = cdc_assets.verify(config, source=source, tables=table or (), repair=repair)
    for each in verdicts:
        if each.differing:
            found = f"{count(each.differing, 'row')} {'repaired' if each.repaired else 'wrong'}"
            say(f"{each.table.name}: {found}.", *(f"  {visible(key)}" for key in each.examples))
        elif each.repaired:
            say(f"{each.table.name}: a file was damaged, and the table was read again.")
        elif not each.fault:
            say(f"{each.table.name}: equal, in {count(each.rows, 'row')}.")
    faults = [f"{each.table.name}: {each.fault}" for each in verdicts if each.fault]
    if wrong := [each for each in verdicts if each.differing and not each.repaired]:
        fix = "" if repair else " To repair them, run: cdc-assets verify --repair"
        faults.append(f"Rows differ in {count(len(wrong), 'table')}.{fix}")
    if faults:
        raise cdc_assets.CdcError("\n".join(faults))
    if not verdicts:
        say("The lake has no tables to compare.")


@app.command()
def unreadable(
    config: ConfigPath = DEFAULT,
    source: Source = None,
    replay: Annotated[bool, typer.Option("--replay", help="Try to read them again.")] = False,
    discard: Annotated[bool, typer.Option("--discard", help="Give them up.")] = False,
) -> None:
    """List the Kafka messages that could not be read."""
    if replay and discard:
        raise cdc_assets.ConfigError("Give either --replay or --discard.")
    action: Literal["replay", "discard"] | None
    action = "replay" if replay else "discard" if discard else None
    found = cdc_assets.unreadable(config, source=source, action=action)
    lines = [visible(f"{name}: {each}") for name, own in found.items() for each in own]
    say(*lines or ["No unreadable message is kept."])
    if replay and lines:
        raise cdc_assets.CdcError("These still cannot be read.")


@app.command()
def compact(
    config: ConfigPath = DEFAULT,
    source: Source = None,
    table: Tables = None,
    day: Annotated[list[str] | None, typer.Option(help="Only this day, as 2027-01-31.")] = None,
) -> None:
    """Compact past days, build daily and history, and clean up."""
    done = cdc_assets.compact(config, source=source, tables=table or (), days=day or ())
    changed = {step: sum(each.changed for each in outcomes) for step, outcomes in done.items()}
    lines = {
        "compacted": f"Compacted {count(changed['compacted'], 'partition')}.",
        "daily": f"Built {count(changed['daily'], 'daily partition')}.",
        "history": f"Brought the history of {count(changed['history'], 'table')} up to date.",
        "expired": f"Removed the expired changes of {count(changed['expired'], 'table')}.",
    }
    nothing = "Nothing to compact. A day is compacted once a capture has seen it end."
    say(*[line for step, line in lines.items() if changed[step]] or [nothing])


@app.command()
def erase(
    table: TableName,
    keys: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY]...", help="Such as 7, or 7,eu.")
    ] = None,
    config: ConfigPath = DEFAULT,
    where: Annotated[
        str | None, typer.Option(help="In place of keys: all rows that ever met this condition.")
    ] = None,
    past_only: Annotated[
        bool, typer.Option("--past-only", help="Keep the current version of a row that MySQL has.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would go.")] = False,
) -> None:
    """Remove some rows from every file of a table."""
    erased = cdc_assets.erase(
        table, keys or (), config, where=where, past_only=past_only, dry_run=dry_run
    )
    verb = "Would erase" if dry_run else "Erased"
    found = f"{count(erased.rows, 'row')} from {count(erased.files, 'file')}"
    say(f"{verb} {found}, for {count(erased.keys, 'key')}.")
    if erased.still_current:
        say(f"The current version of {count(erased.still_current, 'row')} stays.")
    if erased.not_found:
        say(f"The lake holds no row for {count(len(erased.not_found), 'key')} of those.")
    cleared = [f"The sink {name} has none of those rows now." for name in erased.sinks]
    for line in cleared + erased.unreached:
        say(line)
    if erased.resumed:
        say(
            "An earlier erase of this table was cut short. If it was of these rows, it is done now."
        )
    if not (erased.rows or erased.resumed or dry_run):
        raise cdc_assets.CdcError(
            "Nothing was erased. Check the table, and the keys or the condition."
        )


@app.command()
def forget(table: TableName, config: ConfigPath = DEFAULT) -> None:
    """Remove every file of a retired table."""
    say(*(f"Forgot {each.name}." for each in cdc_assets.forget(table, config)))


@app.command()
def confirm_masks(config: ConfigPath = DEFAULT) -> None:
    """Apply a change of drop, hash or hash_key to the lake."""
    changed = [f"{each.name} has its new masks." for each in cdc_assets.confirm_masks(config)]
    say(*changed or ["No table's masks have changed."])
