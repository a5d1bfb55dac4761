"""The demo as a new user meets it: the real command, and a real browser."""

import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from dotenv import dotenv_values
from playwright.sync_api import expect, sync_playwright

import cdc_assets
from cdc_assets.demo.run import GRAPH, demo
from cdc_assets.demo.server import free_port

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
QUIET += ["--disable-background-networking", "--disable-component-update"]
PATIENCE = 400_000


@pytest.fixture
def ui(tmp_path):
    """The address of a running demo, which must leave no server behind."""
    port = free_port()
    command = [sys.executable, "-m", "cdc_assets.cli", "demo", "--no-browser", "--port", str(port)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as process:
        try:
            assert "The shop is open" in process.stdout.readline()
            yield f"http://127.0.0.1:{port}"
        finally:
            # As systemd stops a service, which reaches MySQL at once too.
            os.killpg(process.pid, signal.SIGTERM)
            _, errors = process.communicate()
    assert "Traceback" not in errors
    assert process.returncode == 0
    for closed in (port, dotenv_values(tmp_path / ".demo/.env")["DEMO_MYSQL_PORT"]):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", closed))


@pytest.fixture
def page(ui):
    chromium = shutil.which("chromium")
    assert chromium, "Install Chromium: apt-get install chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(base_url=ui, viewport={"width": 1900, "height": 1200})
        page.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        page.route(lambda url: not url.startswith(ui), lambda route: route.abort())
        yield page
        browser.close()


@pytest.mark.system
@pytest.mark.timeout(1500)
def test_ui_shows_the_sensors_runs_and_the_lineage_and_materializes_all(page, tmp_path):
    page.goto("/runs?q[]=job:cdc_capture_main&q[]=status:SUCCESS")
    expect(page.get_by_text("cdc_capture_main_sensor").first).to_be_visible()
    page.goto("/assets/shop/orders")
    expect(page.get_by_text("cdc_merge_sensor").first).to_be_visible()
    page.goto("/assets/main_binlog?view=checks")
    expect(page.get_by_text("lag_seconds").first).to_be_visible()
    expect(page.get_by_text("behind")).to_have_count(0)

    page.goto(GRAPH.replace("upstream", "neighbors"))
    for name in ("main_binlog", "changes", "revenue_by_country", "best_sellers"):
        expect(page.get_by_text(name, exact=True).first).to_be_attached()

    page.goto(GRAPH)
    page.get_by_role("button", name="Materialize all").click()
    dialog = page.get_by_role("dialog")
    launch = dialog.get_by_role("button", name="Launch backfill")
    # The days can be selected only once they have loaded.
    while not launch.is_enabled():
        dialog.get_by_role("button", name="All", exact=True).click()
        page.wait_for_timeout(500)
    expect(dialog.get_by_text("Error")).to_have_count(0)
    with page.expect_response(lambda answer: "LaunchPartitionBackfill" in answer.url):
        launch.click()
    page.goto("/runs?view=backfills")
    expect(page.get_by_text("Success", exact=True)).to_be_visible()

    page.goto("/assets/order_funnel")
    expect(page.get_by_text("event", exact=True).first).to_be_visible()

    config = tmp_path / ".demo/cdc.yaml"
    assert [each.differing for each in cdc_assets.verify(config)] == [0, 0, 0]


def test_demo_never_empties_a_folder_of_the_users(tmp_path):
    (tmp_path / "lake").mkdir()
    with pytest.raises(cdc_assets.ConfigError, match="no demo made"), demo(tmp_path, free_port()):
        pass
    assert (tmp_path / "lake").exists()
