"""What all pages share. Each extends base.html, loads nothing, runs no script, and escapes every name."""

import base64
import io
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure


def render(template: str, filters: Mapping[str, Callable[..., str]], /, **values: Any) -> str:
    """`template` is a path within the package."""
    pages = Environment(loader=PackageLoader("tsmend", "."), autoescape=True, undefined=StrictUndefined)
    pages.filters |= filters
    return pages.get_template(template).render(values)


def embedded(figure: Figure) -> str:
    """The source of an image. A bitmap's size does not grow with its points."""
    figure.savefig(image := io.BytesIO(), format="png", dpi=125)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
