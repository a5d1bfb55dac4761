"""Who has yet to read a table's stream, for the steps that remove parts of it."""

from collections.abc import Collection
from functools import cached_property

from cdc_assets.config.jobs import job_consumer, job_files
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake
from cdc_assets.model.stream import CopyOf, Progress, Table
from cdc_assets.sinks.base import consumer_name
from cdc_assets.tables.registry import of_rows


class Consumers:
    """The readers of the streams. Only those in cdc.yaml count, so no other holds anything up."""

    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self._progress: dict[str, dict[str, Progress]] = {}

    def slowest(self, table: Table) -> tuple[int, str]:
        """Find the seq that all have reached, and one that has come no further."""
        settings = self._lake.config.table(table.name)
        kinds = [kind for kind in of_rows() if kind.enabled(settings)]
        seqs = [(self._seq(kind.consumer, table), kind.consumer) for kind in kinds]
        return min([(table.seq, ""), *seqs, *self._outside(table)])

    def require_read(self, table: Table, seq: int) -> None:
        """Refuse to remove what a sink or job has yet to get, which would leave it wrong."""
        for reached, name in self._outside(table):
            if reached < seq:
                raise CdcError(
                    f"Nothing was removed, since {name} has yet to get some of those changes of "
                    f"{table.name}. Run cdc-assets sync first."
                )

    def readers(self, tables: Collection[Table]) -> dict[tuple[str, str], list[str]]:
        """Find the ids of these tables that each ("sink", name) or ("job", name) has ever read."""
        found = {
            (kind, name.removeprefix(prefix)): [each.id for each in tables if self._seq(name, each)]
            for name in sorted(self._lake.consumers())
            for kind, prefix in (("sink", consumer_name("")), ("job", job_consumer("")))
            if name.startswith(prefix)
        }
        return {reader: ids for reader, ids in found.items() if ids}

    def _outside(self, table: Table) -> list[tuple[int, str]]:
        sinks = [
            (self._seq(consumer_name(name), table), f"the sink {name}")
            for name, sink in self._lake.config.sinks.items()
            if sink.selects(table.name)
        ]
        heirs = [
            (copy.replay_from if copy.base else copy.seq - 1, f"the renamed table {name}")
            for name, copy in self._copies
            if copy.table == table.id
        ]
        jobs = [(noted[table.id].seq, name) for name, noted in self._jobs if table.id in noted]
        return sinks + heirs + jobs

    @cached_property
    def _jobs(self) -> list[tuple[str, dict[str, Progress]]]:
        """Each job's progress, which names the tables that it follows before it reads any."""
        names = job_files(self._lake.config)
        return [(f"the job {name}", self._lake.progress(job_consumer(name))) for name in names]

    @cached_property
    def _copies(self) -> list[tuple[str, CopyOf]]:
        requests = [(str(table.name), table.snapshot_request) for table in self._lake.tables()]
        copies = [(name, each.copy_of) for name, each in requests if each and each.copy_of]
        return [(name, each) for name, copy in copies for each in copy.chain()]

    def _seq(self, consumer: str, table: Table) -> int:
        if consumer not in self._progress:
            self._progress[consumer] = self._lake.progress(consumer)
        return self._progress[consumer].get(table.id, Progress()).seq
