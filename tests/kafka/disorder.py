"""A producer's records as a lake may meet them: repeated, delayed and interleaved."""

from collections import defaultdict

from tests.kafka.downstream import partition_of


def disordered(records, rng, runs=4):
    """Split records into runs. Each partition keeps its order, and goes at a pace of its own."""
    records = list(records)
    # The marker table's first row ends Debezium's snapshot.
    snapshot = next((at for at, each in enumerate(records) if each[0].endswith(".zz")), -1)
    streamed = range(snapshot + 1, len(records))
    if streamed and rng.random() < 0.7:
        # A restart sends everything since its checkpoint again.
        checkpoint, crash = sorted(rng.choice(streamed) for _ in range(2))
        records[crash:crash] = records[checkpoint:crash]
    partitions = defaultdict(list)
    for record in records:
        partitions[record[0], partition_of(*record[:2])].append(record)
    found = [[] for _ in range(runs)]
    for own in partitions.values():
        cuts = [0, *sorted(rng.randint(0, len(own)) for _ in range(runs - 1)), len(own)]
        for run, start, end in zip(found, cuts, cuts[1:], strict=False):
            run += own[start:end]
    return found
