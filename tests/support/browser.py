"""MLflow's pages, from a real server, in a real browser."""

import shutil
import warnings

import pytest

from support.servers import free_port, mlflow_server

QUIET = "--disable-quic --disable-background-networking --disable-component-update --disable-sync"
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"


def look_at_mlflow(store, look):
    """Call `look` with a page and the server's address.

    MLflow's page can, rarely, stay incomplete. The store does not change meanwhile, so a second
    load is allowed: what anydet stored wrongly would be missing from both.
    """
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the store is as it should be, and Chromium is not installed to look at it")
    from playwright.sync_api import TimeoutError as NotShown
    from playwright.sync_api import sync_playwright

    with mlflow_server(store, free_port()) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*QUIET.split(), ONLY_LOOPBACK]
        )
        context, failed = browser.new_context(viewport={"width": 1500, "height": 900}), []
        context.set_default_timeout(90_000)
        context.on("requestfailed", lambda request: failed.append((request.url, request.failure)))
        context.on("response", lambda reply: reply.ok or failed.append((reply.url, reply.status)))
        try:
            look(context.new_page(), url)
        except NotShown as error:
            warnings.warn(f"{error}\nThese requests failed: {failed}", stacklevel=2)
            look(context.new_page(), url)
