"""A page in the machine's own headless Chromium, which can reach loopback and nothing else.

with browser_page() as page:
    page.goto(url)
"""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from osm_pipeline_tests.needs import program

_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
_SOFTWARE_WEBGL = ("--use-angle=swiftshader", "--enable-unsafe-swiftshader")


@contextmanager
def chromium():
    """For several pages in one browser."""
    executable = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, args=[_LOOPBACK_ONLY, "--no-proxy-server", *_SOFTWARE_WEBGL]
        )
        try:
            yield browser
        finally:
            browser.close()


def new_page(browser, width=1400, height=900, timeout_seconds=120, **options):
    """`options` go to Playwright's `new_page`, such as `color_scheme` or `has_touch`."""
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    page.set_default_timeout(timeout_seconds * 1000)
    return page


@contextmanager
def browser_page(*arguments, **options):
    """Takes what `new_page` does."""
    with chromium() as browser:
        yield new_page(browser, *arguments, **options)
