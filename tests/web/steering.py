"""Using the page as a person does, and text that would do harm if it were taken for more."""

from urllib.parse import quote

from playwright.sync_api import expect

# A name cannot have a slash.
NAME = "<img src=x onerror=alert(1)> \"'&amp;%2F?#\\ é"
TEXT = f"</pre></td><script>alert(2)</script><svg onload=alert(3)>{NAME}"
IN_A_PATH = quote(NAME, safe="")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def fill(scope, **fields):
    for name, value in fields.items():
        scope.locator(f"[name={name}]").fill(value)


def confirm(page, verb, **fields):
    """Answers the open dialog, and waits until the change has been made."""
    dialog = page.get_by_role("dialog")
    fill(dialog, **fields)
    press(dialog, verb)
    expect(dialog).to_have_count(0)


def shows(page, *texts):
    for text in texts:
        expect(page.get_by_role("main")).to_contain_text(text)
    assert page.locator("main :is(img, script), dialog :is(img, script)").count() == 0


def rows(scope):
    return scope.locator("tbody tr")
