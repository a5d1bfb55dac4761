import json
import shutil
from pathlib import Path

import pytest

from cdc_assets.storage.documents import FORMAT
from tests.released.reading import answers


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_a_lake_of_every_released_format_opens_whole(tmp_path, format):
    here = Path(__file__).parent
    shutil.unpack_archive(here / f"format-{format}.tar.xz", tmp_path, filter="data")
    expected = json.loads((here / f"format-{format}.json").read_bytes())
    assert answers(tmp_path / "cdc.yaml", expected["moment"]) == expected
