"""The command that changes how a lake's files hold times."""

import cdc_assets
from cdc_assets.cli.options import DEFAULT, ConfigPath, new_app
from cdc_assets.cli.terminal import count, say

app = new_app()


@app.command()
def reencode(config: ConfigPath = DEFAULT) -> None:
    """Rewrite every file, so that the catalog's server reads times right."""
    done = cdc_assets.reencode(config)
    say(f"The lake holds times as {done.timestamps}. Rewrote {count(done.files, 'file')}.")
