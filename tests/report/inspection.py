"""Checks of a report directory: for ids and small counts, and in a headless browser."""

import html
import json
import re
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
from pypdf import PdfReader

from tests.programs import require_program

COUNT_COLUMNS = re.compile(r"(.*_)?(n|events|people|cases|controls|count|missing|size|carriers)")
NOUNS = r"(?:people|persons?|cases?|events?|controls?|participants?|rows?|deaths?|women|men)"
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
]


def extract_text(path):
    """Return the readable text of the file at `path`. A PNG's text is checked in its PDF."""
    if path.suffix == ".pdf":
        return "\n".join(page.extract_text() for page in PdfReader(path).pages)
    if path.suffix == ".docx":
        with ZipFile(path) as archive:
            parts = "".join(archive.read(name).decode() for name in archive.namelist())
        return html.unescape(re.sub(r"<[^>]+>", "", re.sub(r"</(w:p|\w\w+:\w+)>", " | ", parts)))
    if path.suffix == ".png":
        assert path.with_suffix(".pdf").exists()
        return ""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".html":
        text = re.sub(r"(?s)<style>.*?</style>|base64,[^\"]+", "", text)
        return html.unescape(re.sub(r"<[^>]+>", " | ", text))
    return text


def find_leaks(directory, ids=(), *, secrets=(), limit=20, counts=COUNT_COLUMNS):
    """Return a message for each id, secret or small count in the files of `directory`.

    Args:
        directory: The report directory, which must not be empty.
        ids: Searched for as whole words in file names and text, so they should be distinctive.
        secrets: Searched for as substrings.
        limit: Counts of 1 to `limit` are reported if they occur in running text, in count fields,
            or as the difference of two counts of a file.
        counts: The pattern of the JSON keys and CSV columns that hold counts.
    """
    messages, ids = [], set(map(str, ids))
    files = sorted(path for path in Path(directory).rglob("*") if path.is_file())
    assert files, f"{directory} is empty"
    for path in files:
        name = str(path.relative_to(directory))
        text = f"{name}\n{extract_text(path)}"
        words = {*re.findall(r"(?<![\w.])\w+", text), *re.findall(r"[\w-]+", text)}
        words -= set(re.findall(r"\d\.(\d+)", text))
        messages += [f"{name}: id {person_id}" for person_id in sorted(ids & words)]
        messages += [f"{name}: {secret}" for secret in secrets if str(secret) in text]
        phrases = rf"(?<![\w.,])(?<!than )(\d+) {NOUNS}\b|\b{NOUNS}: (\d+)\b(?![.,]\d| or fewer)"
        for match in re.finditer(phrases, text, re.IGNORECASE):
            if 1 <= int(match[1] or match[2]) <= limit:
                messages.append(f"{name}: {match[0]!r}")
        numbers = []
        if path.suffix == ".csv":
            table = pd.read_csv(path, low_memory=False)
            for column in filter(counts.fullmatch, table.columns):
                numbers += list(pd.to_numeric(table[column], errors="coerce").dropna().unique())
        elif path.suffix == ".json":
            numbers = list(_iter_counts(json.loads(path.read_text(encoding="utf-8")), counts))
        pairs = combinations(sorted({0, *numbers}), 2)
        messages += [f"{name}: {b:g} - {a:g}" for a, b in pairs if 1 <= b - a <= limit][:5]
    return messages


def _iter_counts(value, counts, key=""):
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _iter_counts(item, counts, name)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_counts(item, counts, key)
    elif isinstance(value, int | float) and counts.fullmatch(key):
        yield value


@dataclass
class PageInspection:
    """What a browser observed on a page.

    Attributes:
        errors: Console messages, and broken images and links.
        requests: The URLs requested, other than the page and data URLs.
        headings: The section headings.
        text: The visible text.
        tags: The names of the HTML elements in the body.
    """

    errors: list
    requests: list
    headings: list
    text: str
    tags: set


def inspect_page(page_file, screenshot=None):
    """Open `page_file` in headless Chromium, with every collapsed table expanded."""
    from playwright.sync_api import sync_playwright

    chromium = require_program("chromium", "chromium-browser")
    page_file, errors, requests = Path(page_file).resolve(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1100, "height": 900}, offline=True)
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(page_file.as_uri())
        if screenshot:
            page.screenshot(path=screenshot, full_page=True)

        def map_elements(selector, expression):
            return page.eval_on_selector_all(selector, f"all => all.map(e => {expression})")

        map_elements("details", "e.open = true")
        errors += filter(
            None, map_elements("img", "e.naturalWidth ? '' : 'broken image: ' + e.alt")
        )
        for target in map_elements("a:not([href^='#'])", "e.getAttribute('href')"):
            if not (page_file.parent / target).is_file():
                errors.append(f"broken link: {target}")
        external_requests = [
            url for url in requests if url != page_file.as_uri() and url[:5] != "data:"
        ]
        headings = map_elements("h2", "e.innerText")
        tags = set(map_elements("body *", "e.localName"))
        inspection = PageInspection(
            errors, external_requests, headings, page.inner_text("body"), tags
        )
        browser.close()
    return inspection
