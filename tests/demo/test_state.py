"""Removing, stopping, reloading, a second tab and lost requests."""

import re

from playwright.sync_api import expect

from tests.demo.actions import (
    click_button,
    download_results,
    drop_copies,
    expect_captions,
    find_button,
    hold_requests,
    reload_page,
    upload_files,
)
from tests.helpers import read_rows

RECORD_SOCKETS_SCRIPT = """
window.sockets = [];
window.WebSocket = class extends WebSocket {
  constructor(url) {
    super(url);
    sockets.push(this);
  }
};"""


def expect_names(page, *names):
    expect(page.locator("#gallery b")).to_have_text(list(names))


def click_again(page):
    """The second click of a double click, at the pointer's position."""
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def test_a_double_click_removes_one_result_and_undo_restores_the_order(page, blank_path):
    drop_copies(page, blank_path, ["a.png", "b.png", "c.png"])
    expect(page.locator("#count")).to_have_text("3 files")
    click_button(page, "Remove")
    expect(page.locator("#detail h2")).to_have_text("b.png")
    find_button(page, "Remove").hover()
    click_again(page)
    # Commands run in order, so a second removal would make Undo restore b.png instead.
    click_button(page, "Undo")
    expect_names(page, "a.png", "b.png", "c.png")


def test_remove_all_can_be_undone_after_a_reload_until_it_is_discarded(page, demo, blank_path):
    drop_copies(page, blank_path, ["a.png", "b.png"])
    click_button(page, "Remove all")
    expect(page.locator(".intro")).to_be_visible()
    reload_page(page)
    click_button(page, "Undo")
    expect_captions(page, "no iris · compact", "no iris · compact")
    click_button(page, "Remove all")
    click_button(page, "Discard")
    expect(page.locator("#undo")).to_be_empty()
    assert not demo.store.files


def test_an_example_is_added_once(page, blank_path):
    example = page.get_by_role("button", name="A face")
    example.dblclick()
    expect(page.locator("#detail .eye")).to_have_count(2)
    example.click()
    upload_files(page, blank_path)
    expect_names(page, "Eileen Collins, by NASA.jpg", "wall.png")


def test_a_batch_survives_a_reload_and_can_be_stopped_and_resumed(
    page, video_path, resume_event, tmp_path
):
    upload_files(page, *[video_path] * 3)
    expect_captions(page, "5 of 12 frames", "5 of 12 frames", "queued")
    reload_page(page)
    expect_captions(page, "5 of 12 frames", "5 of 12 frames", "queued")
    rows = read_rows(download_results(page, tmp_path / "out") / "irises.csv")
    assert [row["status"] for row in rows] == [*["ok"] * 5, "unfinished"] * 2 + ["unfinished"]

    click_button(page, "Stop all")
    expect_captions(page, "5 of 12 frames", "5 of 12 frames", "stopped")
    resume_event.set()
    expect(page.locator("#count")).to_have_text("3 files, 3 stopped")
    click_button(page, "Resume")
    expect_captions(page, *["12 frames · compact"] * 3)


def test_a_reload_names_the_files_that_were_not_uploaded(page, blank_path):
    hold_requests(page, "**/files/*")
    drop_copies(page, blank_path, ["a.png", "b.png"])
    expect_captions(page, "uploading", "uploading")
    reload_page(page)
    expect(page.locator("#count")).to_have_text("2 files, 2 failed")
    expect(page.locator("#table")).to_contain_text("b.png: its upload was interrupted")


def test_two_tabs_show_the_files_of_the_download(url, open_page, blank_path, tmp_path):
    first_page, second_page = open_page(url), open_page(url)
    drop_copies(first_page, blank_path, ["a.png", "b.png"])
    expect_names(second_page, "a.png", "b.png")
    click_button(second_page, "Remove")
    drop_copies(second_page, blank_path, ["c.png"])
    expect_names(first_page, "b.png", "c.png")
    expect(first_page.locator("#count")).to_have_text("2 files")
    rows = read_rows(download_results(first_page, tmp_path / "out") / "irises.csv")
    assert [row["input"] for row in rows] == ["b.png", "c.png"]


def test_lost_requests_and_replies_do_not_freeze_or_duplicate_a_video(
    url, open_page, video_path, resume_event
):
    page = open_page(url, RECORD_SOCKETS_SCRIPT)
    dropped_urls = []

    def drop_reply(route):
        dropped_urls.append(route.request.url)
        if "commands" in route.request.url:
            route.fetch()
        route.abort()

    for pattern in ("**/commands/*", "**/files/*", "**/frames/*", "**/trace"):
        page.route(pattern, drop_reply, times=1)
    upload_files(page, video_path)
    expect_captions(page, "5 of 12 frames")
    page.evaluate("sockets[0].close()")
    resume_event.set()
    expect_captions(page, "12 frames · compact")
    expect(page.locator("#detail .controls")).to_contain_text(re.compile(r"frame 0"))
    expect(page.locator(".note.error")).to_have_count(0)
    assert len(dropped_urls) == 4
