"""Posting events to the operator's URL, as Standard Webhooks describes. No sync waits for it."""

import asyncio
import base64
import hmac
import html
import json
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import httpx

from fedbandit_protocol.errors import InputError, Problem
from fedbandit_protocol.experiment.parsing import encode

from ..jobs.worker import Worker
from ..operations import events
from ..operations.transaction import NO_EXPERIMENT

logger = logging.getLogger(__name__)

WEBHOOK_SECRET = "FEDBANDIT_WEBHOOK_SECRET"
_PAUSE = 0.5
"""Seconds between looks for an event, and after a failure."""
_PATIENCE = events.CLAIM_SECONDS - 2


@dataclass(frozen=True)
class Webhook:
    """Its URL may be a secret too, and is never shown."""

    url: httpx.URL = field(repr=False)
    key: bytes | None = field(repr=False)

    @classmethod
    def checked(cls, url: str, secret: str | None) -> Self:
        address, key = httpx.URL(), b""
        with suppress(httpx.InvalidURL, ValueError):
            address = httpx.URL(url)
            key = base64.b64decode((secret or "").removeprefix("whsec_") + "==")
        if address.scheme not in ("http", "https") or not address.host:
            raise InputError("--webhook takes a URL that starts with http:// or https://")
        if secret and not key:
            raise InputError(
                f"{WEBHOOK_SECRET} is in base64, perhaps after whsec_; `openssl rand -base64 32` makes one"
            )
        return cls(address, key or None)

    async def send_events(self, worker: Worker) -> None:
        """Until it is cancelled."""
        async with httpx.AsyncClient(timeout=None) as client:  # `_post` sets one limit for the whole request.
            while True:
                with suppress(Problem):  # The database is away.
                    while await self._send_next(worker, client):
                        pass
                await asyncio.sleep(_PAUSE)

    async def _send_next(self, worker: Worker, client: httpx.AsyncClient) -> bool:
        if (claim := await worker.call(NO_EXPERIMENT, events.claim_next)) is None:
            return False
        if failure := await self._post(client, json.loads(claim.event)):
            logger.warning("the webhook has not taken an event (%s); it will be sent again", failure)
        await worker.call(NO_EXPERIMENT, events.settle, claim, not failure)
        return not failure

    async def _post(self, client: httpx.AsyncClient, event: dict[str, str]) -> str | None:
        """Why it failed, if it did. Slack would take an arm's `<!channel>` or `*` for markup."""
        body = encode(event | {"text": html.escape(event["text"], quote=False), "mrkdwn": False})
        try:
            async with (
                asyncio.timeout(_PATIENCE),
                client.stream("POST", self.url, content=body, headers=self._headers(event["id"], body)) as reply,
            ):
                return None if reply.is_success else f"status {reply.status_code}"
        except (httpx.HTTPError, TimeoutError) as error:
            return type(error).__name__

    def _headers(self, event_id: str, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        headers = {"content-type": "application/json", "webhook-id": event_id, "webhook-timestamp": now}
        if self.key:
            signature = hmac.digest(self.key, f"{event_id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return headers
