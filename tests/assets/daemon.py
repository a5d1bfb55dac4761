"""What Dagster's daemon does, in this process and one step at a time."""

import os

import dagster as dg

import cdc_assets

WORK = ("cdc_capture_main", "cdc_snapshot", "cdc_merge")


class Daemon:
    def __init__(self, pipeline, instance):
        self.pipeline, self.instance = pipeline, instance
        self.reload()

    def reload(self):
        self.defs = cdc_assets.build_definitions(self.pipeline.config_file)

    def key(self, *path):
        return dg.AssetKey([self.pipeline.database, *path])

    def evaluate(self, sensor):
        repository = self.defs.get_repository_def()
        context = dg.build_sensor_context(instance=self.instance, repository_def=repository)
        tick = repository.get_sensor_def(f"{sensor}_sensor").evaluate_tick(context)
        for event in tick.asset_events:
            self.instance.report_runless_asset_event(event)
        return tick

    def tick(self, job):
        """The result of the run that the job's sensor asks for, or its reason for none."""
        tick = self.evaluate(job)
        return self.run(job) if tick.run_requests else tick.skip_message

    def launch(self, job):
        """As `tick`, with the tags that the daemon gives a sensor's run."""
        tick = self.evaluate(job)
        if not tick.run_requests:
            return tick.skip_message
        return self.run(job, tags=tick.run_requests[0].tags)

    def run(self, job, **options):
        job = self.defs.resolve_job_def(job)
        return job.execute_in_process(instance=self.instance, raise_on_error=False, **options)

    def settle(self, *more):
        """Tick until no sensor has work. Every run must succeed."""
        for _ in range(5):
            runs = [run for run in map(self.tick, WORK + more) if not isinstance(run, str)]
            if not runs:
                return
            assert [failure(run) for run in runs if not run.success] == []
        raise AssertionError("The sensors never come to rest.")

    def materialize(self, keys, days=None, **options):
        """As the UI does, for a range of days in one run."""
        ends = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")
        return dg.materialize(
            [each for each in self.defs.assets if isinstance(each, dg.AssetsDefinition)],
            selection=keys,
            instance=self.instance,
            resources=self.defs.resources,
            tags=dict(zip(ends, days or (), strict=False)),
            raise_on_error=False,
            **options,
        )

    def metadata(self, key, day=None):
        wanted = dg.AssetRecordsFilter(key, asset_partitions=[day] if day else None)
        [record] = self.instance.fetch_materializations(wanted, limit=1).records
        return {name: value.value for name, value in record.asset_materialization.metadata.items()}

    def check(self, key, name):
        check = dg.AssetCheckKey(key, name)
        latest = self.instance.event_log_storage.get_latest_asset_check_execution_by_key([check])
        return latest[check].evaluation


def failure(run):
    return "\n".join(
        each.step_failure_data.error.to_string() for each in run.get_step_failure_events()
    )


def job_named(name):
    """How the process of a step finds its job."""
    return cdc_assets.build_definitions(os.environ["CDC_ASSETS_CONFIG"]).resolve_job_def(name)
