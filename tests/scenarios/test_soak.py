import pytest

from tests.scenarios.soak.scenario import FEATURES, Scenario
from tests.scenarios.soak.servers import Servers

# Other tests share the server and its log, and reading every Iceberg table takes too long here.
EVERYTHING = {*FEATURES, "changes"} - {"purge", "iceberg"}


@pytest.mark.parametrize(
    ("seed", "features"), [(1, {"changes"}), (2, EVERYTHING)], ids=["plain", "all"]
)
def test_random_work_leaves_the_lake_equal_to_select(mysql, seed, features, tmp_path):
    Scenario(Servers(mysql), seed, tmp_path, features).run(rounds=3)
