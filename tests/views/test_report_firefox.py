"""The report in a stock Firefox, which Playwright cannot drive. Each view is reached as a person does."""

import socket
from importlib.resources import files

import pytest

from tests.jit import writer

VIEWS = ("Treemap", "Methods", "Growth", "Timeline", "Calls", "Inlining")
DOWN = "\ue015"
# The driver imports telnetlib, and leaves its log open.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")


@pytest.fixture
def firefox(tool, tmp_path):
    from marionette_driver.marionette import Marionette

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    browser = Marionette(
        bin=tool("firefox-esr"),
        port=port,
        headless=True,
        workspace=str(tmp_path),
        gecko_log=str(tmp_path / "firefox.log"),
    )
    browser.start_session()
    yield browser
    # The profile would try to tidy itself while Python shuts down.
    browser.instance.profile.restore = False
    browser.cleanup()


def test_each_view_is_reached_by_tab_and_by_key(firefox, run, fates, bare_machine, tmp_path):
    from marionette_driver import By, Wait

    page, trace = tmp_path / "page.html", tmp_path / "run.nettrace"
    trace.write_bytes(
        writer.write([*writer.module(1, "Till"), *writer.compiled(1, "Till.Receipt::Print", 1)])
    )
    till = files("ilfate") / "demo/till.zip"
    assert run("report", till, "--baseline", fates, "--trace", trace, "-o", page).status == 0

    def shows(selector, text=""):
        script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)"
        Wait(firefox, timeout=60).until(
            lambda _: any(text in each for each in firefox.execute_script(script, [selector])),
            message=f"no {selector} with '{text}'",
        )

    def arrives(view):
        shows(f'main[aria-busy=false][data-link^="#{view.lower()}"]')

    def press(keys):
        firefox.actions.sequence("key", "keyboard").send_keys(keys).perform()

    firefox.navigate(page.as_uri())
    shows(".figure", "On disk")
    for key, view in enumerate(VIEWS, 2):
        firefox.find_element(By.LINK_TEXT, view).click()
        arrives(view)
        press(DOWN)
        shows(".detail h2")
        press("8")
        shows("main", "Warnings are unknown")
        press(str(key))
        arrives(view)
        shows("[aria-selected=true]")
    firefox.refresh()
    shows(".detail", "Reason")
    press("/")
    arrives("Methods")
    press("Tax.Include")
    shows(".status", "1 method")
    shows(".rows", "Till.Tax::Include(Money, int)")
