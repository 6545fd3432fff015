"""The dashboard, run as users run it."""

import re
import shutil
from contextlib import contextmanager

import pytest
import requests

from tests.builders import job
from tests.controller.explain.test_watching import running
from tests.proxy import Proxy


@contextmanager
def dashboard(cluster, kubeconfig=None):
    with running(cluster, "dashboard", "--port", "0", kubeconfig=kubeconfig) as lines:
        yield re.search(r"http://127.0.0.1:\d+/", next(lines))[0]


@contextmanager
def browser_page():
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        yield browser.new_page(viewport={"width": 1440, "height": 900})
        browser.close()


def test_the_dashboard_refuses_foreign_hosts_and_writes(cluster):
    with dashboard(cluster) as url, requests.Session() as http:
        http.trust_env = False
        assert http.get(f"{url}api/overview").json()["overview"]["kind"] == "ClusterOverview"
        for host in ("example.com", "localhost.example.com", "localhost:1@example.com"):
            assert http.get(f"{url}api/overview", headers={"Host": host}).status_code == 403
        assert http.post(f"{url}api/overview").status_code == 405


def test_the_dashboard_in_chromium(cluster, neighbours, tmp_path):
    ours, _ = neighbours
    markup = "<img src=x onerror=document.title='run'>"
    check = {"name": "x", "state": "Pending", "message": markup, "lastTransitionTime": "2026-01-01T00:00:00Z"}
    proxy = Proxy(cluster.box)
    cluster.wait(proxy.start())
    kubeconfig = tmp_path / "kubeconfig"
    direct = cluster.box.plane.kubeconfig().read_text()
    kubeconfig.write_text(direct.replace(cluster.box.plane.url, f"https://127.0.0.1:{proxy.port}"))
    with browser_page() as page, dashboard(cluster, kubeconfig) as url:
        errors, fetched = [], []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(url)
        page.get_by_text("borrows 2").wait_for()
        ours.create(job("later", gpus=4))
        page.get_by_role("link", name="job/later").wait_for()

        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2

        page.keyboard.press("/")
        page.keyboard.type("job/big")
        page.get_by_role("link", name="job/later").wait_for(state="detached")
        while page.evaluate("document.activeElement.textContent") != "job/big":
            page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        page.get_by_text("It would start now with 2 GPUs").wait_for()
        assert page.locator(".timeline li").count() == 1

        retry = check | {"state": "Retry", "requeueAfterSeconds": 10**9}
        ours.edit_workload("big", {"status": {"admissionChecks": [retry]}}, "status")
        page.get_by_text(markup).first.wait_for()
        assert page.locator("main img").count() == 0
        page.keyboard.press("Escape")
        page.locator("#tree").wait_for()
        assert not errors and all(address.startswith(url) for address in fetched)

        cluster.wait(proxy.stop())
        page.get_by_role("alert").get_by_text("Lost the cluster").wait_for()
