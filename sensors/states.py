"""Which sensors an operator has turned off."""

import dagster as dg


def stopped_sensors(instance: dg.DagsterInstance) -> set[str]:
    """Name the sensors and schedules that are off. Dagster has no public call for this."""
    if not instance.schedule_storage:
        return set()
    # A code location that was renamed leaves its states behind, so the last to tick counts.
    states = sorted(
        instance.all_instigator_state(),
        key=lambda state: getattr(state.instigator_data, "last_tick_timestamp", None) or 0,
    )
    latest = {state.instigator_name: state for state in states}
    return {name for name, state in latest.items() if not state.is_running}
