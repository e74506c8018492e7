"""The web page: one HTML document with its style and script inline."""

import secrets
from collections.abc import Mapping
from functools import cache

from fastapi.responses import HTMLResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader

from persid.report.html import get_environment


def render_page(has_collection: bool) -> HTMLResponse:
    """Return the page, with collection views if `has_collection`. Its URL carries the token."""
    return _render_template("app.html", 200, {}, has_collection=has_collection)


def render_login_page(headers: Mapping[str, str]) -> HTMLResponse:
    """Return a form that asks for the token, with status 401 and `headers`."""
    return _render_template("login.html", 401, headers)


@cache
def _get_page_environment() -> Environment:
    """Return an environment that also finds the reports' templates, for their style sheet."""
    loaders = [PackageLoader("persid.service"), PackageLoader("persid.report")]
    return get_environment().overlay(loader=ChoiceLoader(loaders))


def _render_template(
    name: str, status_code: int, headers: Mapping[str, str], **values: object
) -> HTMLResponse:
    nonce = secrets.token_urlsafe(16)
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; "
        "img-src blob: data:; media-src blob:; connect-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    )
    content = _get_page_environment().get_template(name).render(nonce=nonce, **values)
    return HTMLResponse(content, status_code, {**headers, "Content-Security-Policy": policy})
