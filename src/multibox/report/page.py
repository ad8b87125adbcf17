"""Self-contained HTML pages: no script, nothing fetched, and users' text always escaped.

A page's template extends `base.html` and imports the macros of `parts.html`.
"""

import base64
import io
from functools import cache
from pathlib import Path

import jinja2
from PIL import Image

from multibox.storage import replacing

SIGNATURE = '<meta name="generator" content="multibox">'
"""Tells a page that multibox may replace from a file of the user's."""


def write_page(path: Path, template: str, *, title: str, **values: object) -> None:
    """Fill a file of `report/templates`, and put the result at `path` in one step."""
    text = _environment().get_template(template).render(title=title, signature=SIGNATURE, **values)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")


def data_url(image: Image.Image) -> str:
    """The image as the `src` of an `<img>`."""
    encoded = io.BytesIO()
    # Without chroma subsampling, which would smear thin coloured lines.
    image.save(encoded, "JPEG", quality=80, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("multibox.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    return environment
