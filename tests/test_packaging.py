import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_wheel_built_from_the_sdist_holds_every_source_file(tmp_path):
    def build(target, folder):
        command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", tmp_path]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    build("sdist", ROOT)
    (sdist,) = tmp_path.glob("*.tar.gz")
    shutil.unpack_archive(sdist, tmp_path)
    build("wheel", tmp_path / sdist.name.removesuffix(".tar.gz"))

    (wheel,) = tmp_path.glob("*.whl")
    expected = {
        str(Path("cdc_assets", path.relative_to(base)))
        for folder, base in {
            "cdc_assets": ROOT / "cdc_assets",
            "resources": ROOT,
            "sensors": ROOT,
        }.items()
        for path in (ROOT / folder).rglob("*.*")
        if "__pycache__" not in path.parts
    }
    expected |= {
        f"cdc_assets/demo/dbt/{path.relative_to(ROOT / 'dbt')}"
        for pattern in ("[!.]*.yml", "models/*", "tests/*")
        for path in (ROOT / "dbt").glob(pattern)
    }
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == expected
