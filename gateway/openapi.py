"""The API's description, made from the types that it takes and gives."""

from importlib.metadata import version
from typing import Any

import msgspec

from ..schema import requests as r
from ..schema.json_schema import portable
from ..schema.outside import MSGPACK, AnyMessage, MessageReply
from ..schema.views import Done, Failure, StatusView
from .routes import CHANGES, VIEWS, Table

_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A change that is sent again with the same key acts once.",
    "schema": {"type": "string", "maxLength": 255},
}


def openapi() -> dict[str, Any]:
    views: Table = {**VIEWS, "status": (r.Request, StatusView)}
    changes: dict[str, tuple[Any, Any]] = {
        **CHANGES,
        "messages": (AnyMessage, MessageReply),
        "login": (r.LogIn, dict[str, bool]),
        "password": (r.ChangePassword, Done),
        "logout": (r.Request, dict[str, bool]),
    }
    kinds = [Failure, *(kind for pair in (*views.values(), *changes.values()) for kind in pair)]
    found, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    components = portable(components)
    schemas = dict(zip(kinds, found, strict=True))
    for kind in {request for request, _ in (*views.values(), *changes.values())}:
        if isinstance(kind, type):  # the route says what it is, so it needs no `type`
            own = components[kind.__name__]
            own["properties"].pop("type")
            own["required"] = [name for name in own["required"] if name != "type"]

    del components[r.SetUser.__name__]["properties"]["password_hash"]  # the gateway's own

    def content(kind: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schemas[kind]}}}

    def operation(name: str, answer: Any, **rest: Any) -> dict[str, Any]:
        done = {"description": "Done.", **content(answer)}
        failure = MessageReply if answer is MessageReply else Failure
        refused = {"description": "The cause and the fix.", **content(failure)}
        return {"operationId": name, "responses": {"200": done, "default": refused}, **rest}

    paths: dict[str, dict[str, Any]] = {f"/api/{path}": {} for path in (*views, *changes)}
    for path, (request, answer) in views.items():
        own = components[request.__name__]
        parameters = [
            {"name": name, "in": "query", "required": name in own["required"], "schema": schema}
            for name, schema in own["properties"].items()
        ]
        name = f"get_{path}".replace("/", "_")
        paths[f"/api/{path}"]["get"] = operation(name, answer, parameters=parameters)
    for path, (body, answer) in changes.items():
        post = operation(f"post_{path}", answer, parameters=[_KEY], requestBody=content(body))
        paths[f"/api/{path}"]["post"] = post
    paths["/api/login"]["post"]["security"] = []
    bodies = paths["/api/messages"]["post"]["requestBody"]["content"]
    bodies[MSGPACK[0]] = bodies["application/json"]
    # Only adding a publisher gives credentials.
    answer = paths["/api/publishers"]["post"]["responses"]["200"]["content"]["application/json"]
    answer["schema"] = {"anyOf": [answer["schema"], schemas[Done]]}
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "daybreak", "version": version("daybreak")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": schemes},
    }
