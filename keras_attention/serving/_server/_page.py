"""The page at `/`."""

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from importlib import resources


def render(models: Sequence[str]) -> tuple[str, str]:
    """The HTML, and its Content-Security-Policy."""
    page = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    # Without "<", no name can end the script element or open a comment in it.
    page = page.replace('"__MODELS__"', json.dumps(models).replace("<", r"\u003c"))
    policy = (
        f"default-src 'none'; script-src {_hashes(page, 'script')}; "
        f"style-src {_hashes(page, 'style')}; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return page, policy


def _hashes(page: str, tag: str) -> str:
    """The sources with which a Content-Security-Policy allows just these inline elements."""
    texts = re.findall(f"<{tag}[^>]*>(.*?)</{tag}>", page, re.DOTALL)
    digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()) for text in texts)
    return " ".join(f"'sha256-{digest.decode()}'" for digest in digests)
