"""What Dagster's UI is told, through the GraphQL API that it uses itself."""

import dagster as dg
from dagster._core.remote_origin import InProcessCodeLocationOrigin
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import InProcessWorkspaceLoadTarget
from dagster_graphql.test.utils import execute_dagster_graphql

_ASSET = """
query ($key: AssetKeyInput!) { assetNodeOrError(assetKey: $key) { ... on AssetNode {
    targetingInstigators { ... on Sensor { name } ... on Schedule { name } }
    assetChecksOrError { ... on AssetChecks { checks {
        name
        executionForLatestMaterialization { status evaluation { description metadataEntries {
            label
            ... on FloatMetadataEntry { value: floatValue }
        } } }
    } } }
} } }
"""
# The code location loads this, in the test's own process.
served = None


@dg.definitions
def defs():
    return served


class Ui:
    def __init__(self, daemon):
        global served
        served, self._instance = daemon.defs, daemon.instance
        target = LoadableTargetOrigin(module_name=__name__, attribute="defs")
        origin = InProcessCodeLocationOrigin(target, location_name=daemon.pipeline.database)
        self._process = WorkspaceProcessContext(
            daemon.instance, InProcessWorkspaceLoadTarget(origin)
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.__exit__(*error)

    def checks(self, key):
        """Each check's status, description and figures, or None where it is "Not evaluated"."""
        shown = {}
        for check in self._asset(key)["assetChecksOrError"]["checks"]:
            shown[check["name"]] = found = check["executionForLatestMaterialization"]
            if found and (result := found.pop("evaluation")):
                found["description"] = result["description"]
                found |= {each["label"]: each.get("value") for each in result["metadataEntries"]}
        return shown

    def automation(self, key):
        return {each["name"] for each in self._asset(key)["targetingInstigators"]}

    def switch(self, name, on):
        [location] = self._process.create_request_context().code_locations
        [repository] = location.get_repositories().values()
        sensor = repository.get_sensor(name)
        if on:
            self._instance.start_sensor(sensor)
        else:
            self._instance.stop_sensor(sensor.get_remote_origin_id(), sensor.selector_id, sensor)

    def _asset(self, key):
        context = self._process.create_request_context()
        answer = execute_dagster_graphql(context, _ASSET, {"key": {"path": list(key.path)}})
        return answer.data["assetNodeOrError"]
