"""A network that loses, repeats, delays and reorders."""

from dataclasses import dataclass, replace

from httpx import Response

from fedbandit_agent.errors import Unreachable
from fedbandit_protocol.errors import FedbanditError, Problem
from fedbandit_protocol.experiment.parsing import encode
from fedbandit_server.operations import syncing


@dataclass(eq=False)
class Request:
    sender: str
    agent: str
    token: str | None
    path: str
    body: bytes | None
    media_type: str
    result: object = None
    """What the server made of it, while that is on its way back."""
    over: bool = False
    """Whether the sender has stopped waiting."""

    def __str__(self):
        return f"{self.sender} {self.path.removeprefix('/v1/experiments/e/')}"


class Link:
    """An agent's `Link` into the network."""

    address, bytes_up, bytes_down, others = "the server", 0, 0, ()

    def __init__(self, network, sender, agent, token):
        self._network, self._sender, self._agent, self.token = network, sender, agent, token
        self.has_reported = False

    def request(self, method, path, body, media_type, seconds):
        self.has_reported |= path.endswith("/sync")
        request = Request(self._sender, self._agent, self.token, path, body, media_type)
        self._network.in_flight.append(request)
        self._network.world.pause(lambda: request.over)
        if not isinstance(request.result, Response):
            raise Unreachable("no reply")
        return request.result


class Network:
    def __init__(self, world, cluster):
        self.world, self._cluster = world, cluster
        self.in_flight, self._strays = [], []
        """Strays are requests that nobody waits for. They arrive any time later."""

    @property
    def busy(self):
        return bool(self.in_flight or self._strays)

    def step(self):
        """Move up to three messages on, in any order. Those that reach the server share a commit."""
        world, arriving = self.world, []
        if self._strays and world.random.random() < (0.05 if world.rates else 0.5):
            arriving.append(self._strays.pop(world.random.randrange(len(self._strays))))
        for request in world.random.sample(self.in_flight, min(len(self.in_flight), world.random.randint(1, 3))):
            if request.result is not None:
                self._answer(request)
            elif world.strikes("lost request", request):
                self._end(request, None)
            elif world.strikes("delayed request", request):
                self._strays.append(replace(request, over=True))
                self._end(request, None)
            else:
                if world.strikes("repeated request", request):
                    self._strays.append(replace(request, over=True))
                arriving.append(request)
        for request, result in zip(arriving, self._cluster.serve(arriving) if arriving else (), strict=True):
            outcome = result.kind if isinstance(result, Problem) else type(result).__name__
            world.tell(f"{'late: ' * request.over}{request} -> {outcome}")
            request.result = result
            if result is None and not request.over:
                self._end(request, None)

    def _answer(self, request):
        result = request.result
        if isinstance(result, syncing.Waiting):
            if self.world.random.random() < 0.7:  # the server holds it
                return
            result = self._cluster.look_again(result)
        if isinstance(result, FedbanditError):
            problem = result if isinstance(result, Problem) else Problem("invalid-input", str(result))
            result = syncing.Reply(problem.status, encode(problem.document()))
        elif not isinstance(result, syncing.Reply):
            result = syncing.Reply(200, encode(result))
        self._end(
            request, None if self.world.strikes("lost reply", request) else Response(result.status, content=result.body)
        )

    def _end(self, request, reply):
        request.result, request.over = reply, True
        self.in_flight.remove(request)
