"""The sensor that makes new tables and columns appear in the UI."""

from collections.abc import Callable

import dagster as dg

from cdc_assets.errors import CdcError

_BY_HAND = (
    "The tables have changed, and this code server does not reload. To see them, reload the code "
    "location or restart its server. They are captured and merged either way."
)


def reload_sensor(
    name: str, outdated: Callable[[], bool], validate: Callable[[], object]
) -> dg.SensorDefinition:
    # A reload ends this process, so a later tick here shows that none has happened.
    asked = False

    @dg.sensor(
        name=name,
        description="Reloads these definitions when the tables or cdc.yaml have changed.",
        minimum_interval_seconds=14,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        nonlocal asked
        try:
            if not outdated():
                return dg.SkipReason("The definitions are up to date.")
            if asked:
                return dg.SkipReason(_BY_HAND)
            # A faulty cdc.yaml raises here, and so does not take the running definitions down.
            validate()
        except CdcError as error:
            return dg.SkipReason(str(error))
        # Only a code server that runs apart from the webserver can be reached from here.
        if create_client := getattr(context.code_location_origin, "create_client", None):
            create_client().reload_code(timeout=context.instance.code_server_reload_timeout)
        asked = True
        if create_client:
            return dg.SkipReason("The tables have changed, so a reload was asked for.")
        return dg.SkipReason(_BY_HAND)

    return watch
