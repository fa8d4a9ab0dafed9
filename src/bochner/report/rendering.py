"""Pages as single HTML files that need nothing else."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from bochner.errors import percent
from bochner.files import PathLike, replacing
from bochner.report.style import styled


def write_page(template: str, path: PathLike, **contents: Any) -> None:
    pages = Environment(loader=PackageLoader("bochner.report"), autoescape=True, undefined=StrictUndefined)
    pages.filters["percent"] = percent
    page = pages.get_template(template).render(**contents)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def embedded(figure: Figure) -> dict[str, Any]:
    image = io.BytesIO()
    with styled():
        figure.savefig(image, format="png", dpi=150, bbox_inches="tight")
    return {"data": base64.b64encode(image.getvalue()).decode(), "width": int(96 * figure.get_figwidth())}
