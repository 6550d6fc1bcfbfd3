"""The ledger's JSON routes. They take the bearer token alone, never the console's cookie."""

import json
from collections.abc import Mapping

from fastapi import APIRouter, Depends, HTTPException, Request, Response

from ...memory import InputError, Ledger
from .access import Access
from .parameters import Parameters, encode
from .visit import prefix_of

PATH = "/retrieval/ledger"
MAX_LIMIT = 10_000


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    # In ASCII, because an id can hold a lone surrogate, which UTF-8 cannot.
    return Response(json.dumps(value, separators=(",", ":")), status, headers, "application/json")


def ledger_routes(ledger: Ledger, access: Access) -> APIRouter:
    async def authorize(request: Request) -> None:
        if not access.has_bearer(request):
            raise HTTPException(401, "send the admin token as `Authorization: Bearer TOKEN`")

    router = APIRouter(dependencies=[Depends(authorize)])

    @router.get(PATH)
    def events(request: Request) -> Response:
        given = Parameters(request.scope["query_string"])
        asked = {
            "namespace": given.text("namespace"),
            "limit": given.count("limit", 100, 1, MAX_LIMIT),
            "kind": given.text("kind"),
            "principal": given.text("principal", blank=True),
            "memory_id": given.text("memory_id", "memory"),
            "retrieval_id": given.text("retrieval_id"),
            "since_unix": given.time("since_unix", "since"),
            "before_unix": given.time("before_unix", "before", "until_unix", "until"),
        }
        cursor, offset = given.text("cursor"), given.count("offset", 0)
        given.refuse_others()
        found = ledger.events(**asked, cursor=cursor, offset=offset)  # type: ignore[arg-type]
        headers = {}
        if found.next_cursor:
            following = prefix_of(request) + PATH + encode(asked | {"cursor": found.next_cursor})
            headers = {"X-Next-Cursor": found.next_cursor, "Link": f'<{following}>; rel="next"'}
        return json_response([event.model_dump() for event in found], headers=headers)

    @router.get(f"{PATH}/stats")
    def stats(request: Request) -> Response:
        given = Parameters(request.scope["query_string"])
        namespace = given.text("namespace")
        given.refuse_others()
        return json_response(dict(ledger.stats(namespace)))

    @router.delete(PATH)
    def prune(request: Request) -> Response:
        given = Parameters(request.scope["query_string"])
        before = given.time("before_unix")
        if before is None:
            raise InputError("before_unix is required: the events older than it are deleted")
        given.refuse_others()
        return json_response({"deleted": ledger.prune(before_unix=before)})

    return router
