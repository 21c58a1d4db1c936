"""The dashboard's HTTP routes: three static files, and `/state`, which the page polls."""

from importlib.resources import files
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from offnominal.agents.json_codec import encode_json
from offnominal.daemon.dashboard.state import DashboardState

HOST = "127.0.0.1"
CONTENT_SECURITY_POLICY = "default-src 'self'; frame-ancestors 'none'"


class StaticFile(NamedTuple):
    name: str
    content_type: str


STATIC_FILES = {
    "/": StaticFile("watch.html", "text/html"),
    "/watch.js": StaticFile("watch.js", "text/javascript"),
    "/watch.css": StaticFile("watch.css", "text/css"),
}


@web.middleware
async def _require_loopback_host(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Reject any other Host header, with which another site could read the dashboard by DNS rebinding."""
    if request.url.host not in (HOST, "localhost"):
        raise web.HTTPMisdirectedRequest
    return await handler(request)


async def _get_static_file(request: web.Request) -> web.Response:
    static_file = STATIC_FILES[request.path]
    return web.Response(
        text=files(__package__).joinpath(static_file.name).read_text("utf-8"),
        content_type=static_file.content_type,
        headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY},
    )


def create_dashboard_app(state: DashboardState) -> web.Application:
    """Return the application that serves `state`."""

    async def get_state(request: web.Request) -> web.Response:
        line = request.query.get("line", "")
        response = state.build_response(
            asset=request.query.get("asset", ""),
            inspection=request.query.get("inspection", ""),
            first_line=int(line) if line.isdecimal() else 0,
        )
        return web.Response(body=encode_json(response), content_type="application/json")

    app = web.Application(middlewares=[_require_loopback_host])
    for path in STATIC_FILES:
        app.router.add_get(path, _get_static_file)
    app.router.add_get("/state", get_state)
    return app
