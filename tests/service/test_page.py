"""The flows of the web page, in Chromium."""

import base64
from contextlib import contextmanager

import pytest
from inference.mosaics import create_photo, write_photo
from playwright.sync_api import expect
from service.service_helpers import serve_in_thread

import persid

MARKUP_NAME = "<img src=x onerror=alert(1)>/%#"

expect.set_options(timeout=30_000)


@pytest.fixture
def open_page(browser, create_client):
    """Return a context manager that serves and opens the page, and fails on any script error."""

    @contextmanager
    def open_page(fragment="", width=1000, query="?token=secret-token", **settings):
        with serve_in_thread(create_client(**settings).app) as url:
            page = browser.new_page(viewport={"width": width, "height": 800})
            errors, request_urls = [], []
            for event in ("pageerror", "dialog"):
                page.on(event, lambda error: errors.append(str(error)))
            page.on(
                "console",
                lambda console_message: (
                    "status of 4" in console_message.text or errors.append(console_message.text)
                ),
            )
            page.on("request", lambda request: request_urls.append(request.url))
            try:
                page.goto(f"{url}/{query}{fragment}")
                yield page
                assert page.evaluate("document.documentElement.scrollWidth") <= width
            finally:
                page.close()
            assert errors == []
            assert all(request_url.startswith((url, "blob:")) for request_url in request_urls)

    return open_page


def click_button(parent, name):
    parent.get_by_role("button", name=name).first.click()


def submit_name(page, label, name):
    page.get_by_label(label).first.fill(name)
    page.keyboard.press("Enter")


def test_group_is_corrected_and_named_by_keyboard(open_page, collection_directory, model_directory):
    with open_page(width=360, collection_directory=collection_directory) as page:
        headings = page.locator("main h2")
        expect(headings).to_have_text(["5 faces", "3 faces"])
        page.wait_for_function("() => document.querySelector('main img').naturalWidth === 160")
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(headings.first).to_have_text("4 faces")
        page.keyboard.press("Control+z")
        expect(headings.first).to_have_text("5 faces")
        for _ in range(11):
            page.keyboard.press("Tab")
        page.keyboard.type(f"{MARKUP_NAME}\n")
        expect(headings).to_have_text(["3 faces"])
        expect(page.get_by_label("Who is this?")).to_be_focused()
        page.get_by_role("link", name="People").click()
        page.get_by_role("link", name=MARKUP_NAME).click()
        expect(page.locator("h1")).to_have_text(MARKUP_NAME)
    assert len(persid.load(model_directory).samples(MARKUP_NAME)) == 5


def test_suggestions_are_confirmed_and_rejected(open_page, collection_directory, model_directory):
    with open_page("#suggestions", collection_directory=collection_directory) as page:
        tiles = page.locator("main li")
        expect(tiles).to_have_count(3)
        click_button(page, "Face in 1-0.png")
        expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 480)
        page.keyboard.press("Escape")
        click_button(page, "1-0.png is not Ann")
        click_button(page, "1-1.png is Ann")
        expect(tiles).to_have_count(1)
        page.reload()
        expect(tiles).to_have_count(1)
        click_button(page, "Yes to all shown")
        expect(page.locator("main")).to_contain_text("nothing to confirm")
    files = [sample.file.rpartition("/")[2] for sample in persid.load(model_directory).samples()]
    assert sorted(files) == ["1-1.png", "1-2.png", "ann.png"]


def test_person_is_renamed_merged_and_removed_after_confirmation(open_page, model_directory):
    model = persid.load(model_directory).enroll("Ann", create_photo(1), create_photo(1, variant=1))
    with pytest.warns(UserWarning, match="suspect"):
        model.enroll("Ann", create_photo(5))
    model.enroll("Annie", create_photo(1, variant=2), force=True).save()
    with open_page("#person/Ann", width=360) as page:
        samples, dialog = page.locator("main li"), page.locator("dialog")
        expect(samples.first).to_contain_text("Check this one")
        click_button(samples.first, "Remove")
        click_button(dialog, "Cancel")
        assert len(persid.load(model_directory).samples("Ann")) == 4
        click_button(samples.first, "Remove")
        click_button(dialog, "Remove")
        expect(samples).to_have_count(3)
        submit_name(page, "New name", "Anna")
        expect(page.locator("h1")).to_have_text("Anna")
        submit_name(page, "Same person as", "Annie")
        click_button(dialog, "Merge")
        expect(samples).to_have_count(4)
        click_button(page, "Remove this person")
        click_button(dialog, "Remove")
        expect(page.locator("main")).to_contain_text("No person is enrolled")
    assert persid.load(model_directory).people == ()


def test_dropped_photo_is_identified_and_its_unknown_face_enrolled(open_page, tmp_path):
    content = base64.b64encode(write_photo(tmp_path / "two.png", 1, 2).read_bytes()).decode()
    create_transfer = """content => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([Uint8Array.fromBase64(content)], "two.png"));
        return transfer;
    }"""
    with open_page("#identify", width=360) as page:
        transfer = page.evaluate_handle(create_transfer, content)
        page.dispatch_event(".drop-zone", "drop", {"dataTransfer": transfer})
        expect(page.locator(".annotated span")).to_have_text(["1. Ann", "2. unknown"])
        submit_name(page, "Name of face 2", "Bob")
        expect(page.locator(".annotated span")).to_have_text(["1. Ann", "2. Bob"])


def test_conflicting_name_prompts_for_identity(open_page, model_directory, tmp_path):
    with open_page("#identify") as page:
        page.set_input_files("input[type=file]", write_photo(tmp_path / "new.png", 2))
        expect(page.locator("main h2")).to_have_text("Unknown person")
        persid.load(model_directory).enroll("Bob", create_photo(2, variant=1)).save()
        submit_name(page, "Name of this person", "Robert")
        click_button(page.locator("dialog"), "It is Bob")
        expect(page.locator("main h2")).to_have_text("Bob")
    assert persid.load(model_directory).people == ("Ann", "Bob")


def test_camera_and_microphone_send_decodable_media(open_page):
    with open_page("#identify") as page:
        for start_label, finish_label in (
            ("Use the camera", "Take the photo"),
            ("Use the microphone", "Stop and identify"),
        ):
            click_button(page, start_label)
            page.wait_for_timeout(1000)  # The duration of the recording.
            with page.expect_response("**/v1/predict") as response_info:
                click_button(page, finish_label)
            assert "errors" not in response_info.value.json()[0], response_info.value.text()
            expect(page.locator("main h2")).to_have_text("Unknown person")


def test_page_without_a_token_prompts_for_it(open_page):
    with open_page(query="") as page:
        submit_name(page, "Access token", "secret-token")
        expect(page.get_by_role("link", name="Ann")).to_be_visible()
