"""MLflow's pages, from a real server, in a real browser."""

import contextlib
import shutil

import pytest

from support.servers import free_port, mlflow_server

QUIET = "--disable-quic --disable-background-networking --disable-component-update --disable-sync"
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"


@contextlib.contextmanager
def mlflow_page(store):
    """Yield a page, and the server's address."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the store is as it should be, and Chromium is not installed to look at it")
    from playwright.sync_api import sync_playwright

    with mlflow_server(store, free_port()) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*QUIET.split(), ONLY_LOOPBACK]
        )
        page = browser.new_page(viewport={"width": 1500, "height": 900})
        page.set_default_timeout(90_000)
        yield page, url
