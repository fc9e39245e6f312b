"""The web application of ``d3rl serve``."""

import ipaddress
import json
from typing import Any, NoReturn

from flask import Flask, Response, abort, jsonify, request
from werkzeug.exceptions import HTTPException

from d3rl.core.bounds import refusing_depth
from d3rl.serving.decisions import Decider


def application(decider: Decider, host: str, most_bytes: int) -> Flask:
    """Return a WSGI application that is to listen on ``host``."""
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = most_bytes
    if _is_loopback(host):  # or a web page could reach it, under a name that resolves to here
        app.config["TRUSTED_HOSTS"] = ["localhost", f"[{host}]" if ":" in host else host]

    @app.get("/")
    def describe() -> Response:
        return jsonify(columns=decider.columns, actions=decider.action_names)

    @app.post("/decide")
    def decide() -> Response:
        body = _body()
        rows = [body] if isinstance(body, dict) else body
        if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
            raise ValueError("Send one row as an object of its columns, or a list of such rows.")
        decisions = decider.decide(rows)
        return jsonify(decisions[0] if isinstance(body, dict) else decisions)

    @app.post("/end")
    def end() -> Response:
        if not (isinstance(ids := _body(), list) and ids):
            raise ValueError("Send a list of the ids of the episodes that have ended.")
        decider.end(ids)
        return jsonify(ended=len(ids))

    @app.errorhandler(ValueError)
    def bad_row(error: ValueError) -> tuple[Response, int]:
        lead = "The request is not JSON. " * isinstance(error, json.JSONDecodeError)
        return jsonify(error=f"{lead}{error}"), 400

    @app.errorhandler(413)
    def too_large(_: Any) -> tuple[Response, int]:
        return jsonify(error=f"A request may have {most_bytes:,} bytes. Send fewer rows."), 413

    @app.errorhandler(HTTPException)
    def other(error: HTTPException) -> tuple[Response, int]:
        return jsonify(error=error.description), error.code or 500

    return app


def _body() -> Any:
    if not request.is_json:
        abort(415, "Send JSON, with the Content-Type application/json.")
    with refusing_depth("The request"):
        return json.loads(request.get_data(), parse_constant=_refuse_constant)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"JSON has no {word}. For an empty cell, send null.")
