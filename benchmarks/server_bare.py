"""The yardstick: bare FastAPI routes that validate a request's body, and give a fixed answer."""

import socket

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

ARMS = 10
app = FastAPI()


class Report(BaseModel):
    seq: int
    counts: list[float]
    means: list[float | None]
    fields: list[str] | None = None
    writer: str | None = None


class View(BaseModel):
    agents: int
    means: list[float]
    max_counts: list[int]
    counts: list[int]
    pooled_means: list[float]


_MEANS = [1 / (arm + 3) for arm in range(ARMS)]
_VIEW = View(agents=100, means=_MEANS, max_counts=[1000] * ARMS, counts=[100_000] * ARMS, pooled_means=_MEANS)


@app.post("/v1/experiments/{name}/agents/{agent}/sync")
async def sync(name: str, agent: str, report: Report) -> View:
    return _VIEW


class Wish(BaseModel):
    key: str | None = None


class Decision(BaseModel):
    id: str
    arm: str
    probability: float


_DECISION = Decision(id="0123456789abcdef-1", arm="0", probability=1 / 3)


@app.post("/v1/decisions")
async def decide(wish: Wish) -> Decision:
    return _DECISION


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        config = uvicorn.Config(
            app, log_level="error", access_log=False, proxy_headers=False, server_header=False, date_header=False
        )
        uvicorn.Server(config).run([listener])
