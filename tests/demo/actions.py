"""User actions on the demo's page."""

import zipfile

from playwright.sync_api import expect

DROP_SCRIPT = """(target, [content, names]) => {
  const dataTransfer = new DataTransfer();
  for (const name of names) dataTransfer.items.add(new File([new Uint8Array(content)], name));
  target.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
# Text that is clipped, outside its container or over an image. The gallery and table may scroll.
OVERFLOW_SCRIPT = """() => {
  const findVisible = (selector) => [...document.querySelectorAll(selector)].filter(
    (element) => element.checkVisibility() && !element.closest("#gallery, .scroll"));
  const images = findVisible(".layered:not(.missing *)").map((el) => el.getBoundingClientRect());
  const elements = findVisible("h1, h2, h3, p, th, td, b, small, button, label, figcaption");
  const faults = elements.filter((element) => {
    const a = element.getBoundingClientRect();
    const overlaps = (b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
      && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
    const container = element.closest(".panel, body").getBoundingClientRect();
    const isClipped = element.scrollWidth > element.clientWidth + 1 || a.right > container.right;
    return element.textContent && (isClipped || images.some(overlaps));
  }).map((element) => element.textContent);
  return document.documentElement.scrollWidth > innerWidth ? [...faults, "the page"] : faults;
}"""


def reload_page(page):
    page.reload()
    page.locator("body.ready").wait_for()


def upload_files(page, *paths):
    page.locator("#upload").set_input_files(paths)


def drop_copies(page, path, names, target="body"):
    page.locator(target).evaluate(DROP_SCRIPT, [list(path.read_bytes()), names])


def find_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def click_button(page, name):
    find_button(page, name).click()


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def start_camera(page):
    open_tab(page, "Webcam")
    click_button(page, "Start the camera")


def expect_captions(page, *captions):
    expect(page.locator("#gallery small")).to_have_text(list(captions))


def find_overflow(page):
    return page.evaluate(OVERFLOW_SCRIPT)


def hold_requests(page, pattern):
    """Leave matching requests unanswered. Return the list that collects their routes."""
    routes = []
    page.route(pattern, lambda route: routes.append(route))
    return routes


def download_results(page, directory):
    with page.expect_download() as download:
        click_button(page, "Download all")
    with zipfile.ZipFile(download.value.path()) as archive:
        archive.extractall(directory)
    return directory
