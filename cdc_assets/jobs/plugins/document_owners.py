"""Which row of a stream each document came from, where a joined table has a say in its id."""

from collections import deque

import pyarrow as pa

from cdc_assets.engines.sql import quote, string
from cdc_assets.jobs.step import SinkStep
from cdc_assets.jobs.work import Work

_NO_OWNERS = pa.schema({"id": pa.string(), "owner": pa.string()})


class DocumentOwners:
    """Remembers each document's row, since the steps may no longer lead from that to its id."""

    def __init__(self, work: Work, sink: SinkStep) -> None:
        self._work, self._streams = work, [each.name for each in sink.streams if each.deletes]
        self._key, self._table = f"owners/{sink.target}/{sink.input}", f"_cdc_owners_{sink.name}"
        # For each batch that is yet to be sent, the owners to save before it, if it has new ones.
        self._unsaved: deque[pa.Table | None] = deque()
        stored = work.state.rows(self._key)
        work.put(self._table, _NO_OWNERS.empty_table() if stored is None else stored)

    def with_outdated(self, documents: str) -> str:
        """Add to a batch's documents the deletes of those that its rows had before."""
        work, owners = self._work, quote(self._table)
        changed = " UNION ".join(
            f"SELECT _cdc_id, md5({string(name)} || _cdc_id) AS owner FROM {quote(name)}"
            for name in self._streams
        )
        work.create("_cdc_changed", changed)
        others = f"SELECT id FROM {owners} ANTI JOIN _cdc_changed USING (owner)"
        # An old row that now leads to another row's id must not delete that one's document.
        work.create(
            "_cdc_documents",
            f"SELECT id, doc, changed.owner FROM ({documents}) AS given "
            "LEFT JOIN _cdc_changed AS changed ON given.owner = changed._cdc_id "
            f"WHERE doc IS NOT NULL OR id NOT IN ({others})",
        )
        work.db.execute(
            f"INSERT INTO _cdc_documents (id) SELECT id FROM {owners} "
            "SEMI JOIN _cdc_changed USING (owner) ANTI JOIN _cdc_documents USING (id)"
        )
        sent = "SELECT id, owner FROM _cdc_documents WHERE doc IS NOT NULL AND owner IS NOT NULL"
        work.create("_cdc_new", f"{sent} EXCEPT FROM {owners}")
        work.db.execute(f"DELETE FROM {owners} WHERE id IN (SELECT id FROM _cdc_new)")
        added = work.one(f"INSERT INTO {owners} FROM _cdc_new")
        self._unsaved.append(work.arrow(f"FROM {owners}") if added else None)
        deleted = "SELECT id FROM _cdc_documents WHERE doc IS NULL"
        if work.one(f"DELETE FROM {owners} WHERE id IN ({deleted})"):
            work.pending[self._key] = work.arrow(f"FROM {owners}")
        return "FROM _cdc_documents"

    def save_ahead(self) -> None:
        """Save a batch's new ids before it is sent, since after a crash it may get others."""
        if (owners := self._unsaved.popleft()) is not None:
            self._work.state.commit({self._key: owners})
