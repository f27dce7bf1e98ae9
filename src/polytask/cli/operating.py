"""Commands for a model in production."""

from __future__ import annotations

import ipaddress
import os

from polytask.cli.models import open_saved
from polytask.cli.options import Json, Model, Words
from polytask.cli.output import show
from polytask.errors import PolytaskError

_GRACE = 5  # seconds that open requests get to finish, once the server is told to stop


def summary(model: Model, /, *, as_json: Json = False) -> None:
    """Say how each column was read, what the fit chose, and how well it did."""
    from polytask.serving.summary import summary

    show(summary(open_saved(model).fitted), as_json=as_json)


def serve(
    model: Model, /, *, host: str = "127.0.0.1", port: int = 8000, allow_host: Words = ()
) -> None:
    """Answer over HTTP. If POLYTASK_TOKEN is set, every call but /health needs that token.

    Args:
        host: The address to listen on. Any but loopback needs a token, as do changes to the model.
        port: The port to listen on.
        allow_host: A name by which the server may be addressed, as it is through a proxy.
    """
    try:
        import uvicorn
        from starlette.middleware.trustedhost import TrustedHostMiddleware

        from polytask.cli.server import create_app
    except ModuleNotFoundError as error:
        raise PolytaskError(
            f"Serving needs {error.name}. Run `pip install 'polytask[serve]'`."
        ) from None
    token, is_public = os.environ.get("POLYTASK_TOKEN"), not _is_loopback(host)
    if is_public and not token:
        raise PolytaskError(f"Others could reach {host}, so set POLYTASK_TOKEN to a secret first.")
    if not 0 <= port < 2**16:
        raise PolytaskError(f"--port must be between 0 and 65535, not {port}.")
    app = create_app(model, token)
    if allow_host or not token:  # or a web page could reach it, under a name that points here
        names = ["localhost", "127.0.0.1", host, f"[{host}]", *allow_host]
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=names)
    uvicorn.run(app, host=host, port=port, access_log=False, timeout_graceful_shutdown=_GRACE)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
