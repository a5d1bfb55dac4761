"""Load the definitions of a cdc.yaml as a code server does or, given a home, capture as a run.

Jobs that are named after the home run in place of that capture, as if a sensor had started them.
"""

import sys

import dagster as dg

import cdc_assets


def instance_in(home):
    return dg.DagsterInstance.local_temp(home, overrides={"telemetry": {"enabled": False}})


def main(config, home=None, *jobs):
    repository = cdc_assets.build_definitions(config).get_repository_def()
    if not home:
        repository.load_all_definitions()
        return
    instance = instance_in(home)
    for name in jobs or ["cdc_capture_main"]:
        tags = {"dagster/sensor_name": f"{name}_sensor"} if jobs else {}
        repository.get_job(name).execute_in_process(instance=instance, tags=tags)


if __name__ == "__main__":
    main(*sys.argv[1:])
