"""Reading a report's page without a browser, packed data included."""

import base64
import gzip
import html
import json
import re

PACKED = re.compile(r'<script type="application/gzip;base64" id="([^"]+)">([^<]*)</script>')
PICTURE = re.compile(r'src="data:image/svg\+xml;base64,([^"]*)"')
LIBRARIES = ("plotly", "datatables")


def unpacked(page):
    """The page's data, by the id of its element."""
    return {
        name: json.loads(gzip.decompress(base64.b64decode(text)))
        for name, text in PACKED.findall(page)
        if name not in LIBRARIES
    }


def visible_text(page):
    """What a reader without scripts sees, and the alternative texts, on one line."""
    body = re.sub(r"<(script|style)\b.*?</\1>", " ", page, flags=re.DOTALL)
    body = re.sub(r'<[^<>]*\b(?:alt|aria-label)="([^"]*)"[^<>]*>', r" \1 ", body)
    return " ".join(html.unescape(re.sub(r"<[^<>]*>", " ", body)).split())


def all_text(page):
    """Every text in the page: on it, in its figures, and in the views and data that it packs."""
    figures = [base64.b64decode(text).decode() for text in PICTURE.findall(page)]
    texts = [page, *(re.sub(r"base64,[^\"]*", "", svg) for svg in figures)]
    return " ".join([*map(visible_text, texts), *_strings(unpacked(page))])


def _strings(value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from [visible_text(item or "")] if key == "html" else _strings(item)
    elif isinstance(value, list):
        for item in value:
            if isinstance(item, str | dict | list):
                yield from _strings(item)
    elif isinstance(value, str):
        yield value
