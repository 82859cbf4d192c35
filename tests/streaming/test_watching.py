"""The viewer in headless Chromium, and OpenIGTLink with pyigtl's client, on results with known pictures."""

import io
import itertools
import os
import shutil
import threading
from dataclasses import replace
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np
import pyigtl
import pytest
from PIL import Image

from sonoedge.edge.audits.audit import Audit
from sonoedge.edge.result import Reason, Result
from sonoedge.streaming.wire.codec import ResultMessage, encode_audit, encode_result
from sonoedge.streaming.wire.outlet import Outlet

MARKUP = '<img src=x onerror="document.title=1"> & <b>more</b>'
# 40 mm wide and 20 mm deep, on pixels that are far from square. The block lies top left.
BLOCK = np.zeros((101, 41), np.uint8)
BLOCK[20:50, 5:15] = 1
RESULT = Result(
    *(0, 0, "uncertain", (Reason("x", MARKUP),), "cpu", "<i>bundle</i>", (-0.02, 0.02), (0.005, 0.025)),
    mwur=0.0123,
    image=np.full(BLOCK.shape, 100 / 255, np.float32),
    das=np.full(BLOCK.shape, 200 / 255, np.float32),
    mask=BLOCK,
    uncertainty=0.03 * BLOCK.astype(np.float32),
)
REJECTED = Result(0, 0, "rejected", (Reason("blank", "The frame is blank."),), "cpu", "b")


class Source:
    """Publishes `result` twenty times a second; nothing while it is None."""

    def __init__(self, rig):
        self.result, self._done = None, threading.Event()
        self.outlet = Outlet(rig.endpoint(), None, flush_s=0)
        threading.Thread(target=self._run).start()
        rig.stack.callback(self.close)

    def _run(self):
        for index in itertools.count():
            if self._done.wait(0.05):
                return
            if result := self.result:
                self.outlet.send(
                    encode_result(ResultMessage(replace(result, frame_id=index), "r", index, 0, 3.0))
                )

    def close(self):
        self._done.set()
        self.outlet.close()


@pytest.fixture
def browser(rig):
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and chromedriver):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    offline = ["disable-background-networking", "disable-component-update", "disable-sync", "disable-quic"]
    for flag in ["headless", "disable-gpu", "no-first-run", "window-size=1280,800", *offline]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(rig.folder)})
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        yield driver


def extent(found):
    """Left, top, width and height of a solid block of true pixels."""
    rows, columns = np.flatnonzero(found.sum(axis=1) > 20), np.flatnonzero(found.sum(axis=0) > 20)
    return np.array([columns[0], rows[0], np.ptp(columns) + 1, np.ptp(rows) + 1])


def test_the_page(rig, browser):
    source = Source(rig)
    server, url = rig.announcing("view", "--results", source.outlet.endpoint, "--no-open")
    browser.get(url)

    def text(name):
        return browser.find_element("id", name).get_attribute("textContent")

    def becomes(state):
        rig.until(lambda: text("state") == state)

    def screen():
        png = browser.find_element("id", "pictures").screenshot_as_png
        return np.asarray(Image.open(io.BytesIO(png)).convert("RGB")).astype(int)

    def frame_id():
        return int(browser.execute_script("return document.querySelector('#stream dd').textContent"))

    rig.until(lambda: "daemon is running" in text("state-detail"))
    assert text("state") == "WAITING"
    source.result = RESULT
    becomes("LIVE")
    rig.until(lambda: "Uncertain" in text("verdict"))
    assert text("reasons") == MARKUP and "<i>bundle</i>" in text("stream") and "0.0123" in text("scores")
    assert not browser.find_elements("css selector", "aside img, aside b, aside i")

    assert "Measured" not in text("scores")
    source.outlet.send(encode_audit(Audit(1, "lab", 0.0312, 0.0567, 0.04, 0.7, 1540.0, (), 30), "run"))
    rig.until(lambda: "Measured error0.031Error of plain DAS0.057" in text("scores"))

    browser.find_element("tag name", "body").send_keys("f")
    becomes("FROZEN")
    held, pixels = frame_id(), screen()
    image, das = (extent((pixels == grey).all(axis=2)) for grey in (100, 200))
    assert image[2] / image[3] == pytest.approx(41 / 20.2, rel=0.02) and das[2:] == pytest.approx(
        image[2:], abs=2
    )
    block = [
        image[0] + image[2] * 5 / 41,
        image[1] + image[3] * 20 / 101,
        image[2] * 10 / 41,
        image[3] * 30 / 101,
    ]
    inside = np.zeros(pixels.shape[:2], bool)
    inside[image[1] : image[1] + image[3], image[0] : image[0] + image[2]] = True
    assert extent(inside & (pixels[..., 2] - pixels[..., 0] > 60)) == pytest.approx(block, abs=4)
    for name in ("show-mask", "show-uncertainty"):
        browser.find_element("id", name).click()
    pixels = screen()
    assert extent(inside & (pixels[..., 0] - pixels[..., 1] > 50)) == pytest.approx(block, abs=6)

    browser.find_element("id", "snapshot").click()
    (saved,) = rig.until(lambda: list(rig.folder.glob(f"sonoedge-*-frame-{held}.png")))
    # Chromium takes the name before the file is complete.
    rig.until(lambda: saved.exists() and b"IEND" in saved.read_bytes()[-12:])
    assert (np.asarray(Image.open(saved).convert("RGB")) == 200).all(axis=2).mean() > 0.1
    assert frame_id() == held
    browser.find_element("id", "freeze").click()
    rig.until(lambda: frame_id() > held)

    source.result = None
    becomes("STALE")
    assert "STALE" in text("banner") and "stale" in text("verdict-title")
    assert not (screen() == 200).all(axis=2).mean() > 0.01
    browser.refresh()
    assert rig.until(lambda: text("state") != "WAITING" and text("state")) == "STALE"

    source.result = REJECTED
    rig.until(lambda: "Rejected" in text("verdict") and text("state") == "LIVE")
    assert text("reasons") == "The frame is blank." and (screen() == 200).all(axis=2).mean() < 0.01
    assert browser.get_log("browser") == []
    rig.kill(server)
    becomes("STALE")
    rig.until(lambda: "server does not answer" in text("state-detail"))


def test_the_viewer_answers_only_its_own_page(rig):
    _, url = rig.announcing("view", "--results", rig.endpoint(), "--no-open")
    assert url.startswith("http://127.0.0.1:")

    def code(path="", **headers):
        try:
            return urlopen(Request(url + path, headers=headers)).status
        except HTTPError as error:
            return error.code

    assert "default-src 'self'" in urlopen(url).headers["Content-Security-Policy"]
    assert code(Host="localhost:9999", Origin="http://localhost:9999") == code(Host="[::1]:1") == 200
    for path in ("", "stream", "static/viewer.js"):
        assert code(path, Host="rebound.example") == code(path, Host="127.0.0.1.example:80") == 403
        assert code(path, Origin="http://site.example") == code(path, Origin="null") == 403
        assert code(path, Origin="http://127.0.0.1:1") == 403


def test_openigtlink_has_the_right_spacing_and_blanks_what_is_not_live(rig):
    source = Source(rig)
    host, port = rig.announcing("igtl", "--results", source.outlet.endpoint)[1].split(":")
    client = pyigtl.OpenIGTLinkClient(host, int(port))
    rig.stack.callback(client.stop)

    def newest(name):
        return client.wait_for_message(f"sonoedge_{name}", rig.patience_s)

    for ending, words in ((REJECTED, "rejected"), (None, "stale")):
        source.result = RESULT
        mask = rig.until(lambda: (message := newest("mask")).image.any() and message)
        np.testing.assert_array_equal(mask.image, BLOCK[None])
        corners_mm = mask.ijk_to_world_matrix @ np.array([[0, 0, 0, 1], [40, 100, 0, 1]]).T
        assert pytest.approx(np.array([[20, -5, 0], [-20, -25, 0]]), abs=1e-4) == corners_mm[:3].T
        assert mask.world_coordinate_system == "ras"
        rig.until(lambda: np.array_equal(newest("image").image[0], RESULT.image))
        rig.until(lambda: "MWUR 0.0123" in newest("verdict").string)
        source.result = ending
        rig.until(lambda words=words: newest("verdict").string.startswith(words))
        assert not newest("image").image.any()
    source.result = replace(RESULT, reasons=(Reason("x", "No calibration covers Universität."),))
    rig.until(lambda: newest("verdict").string.endswith("Universität."))
    assert host == "127.0.0.1"
