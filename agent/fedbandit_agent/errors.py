"""What can go wrong for an agent, beyond bad input."""

from fedbandit_protocol.errors import FedbanditError


class Unreachable(FedbanditError):
    """No usable answer came. The request may or may not have taken effect, and trying again may help."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Superseded(FedbanditError):
    """This process may report no more: another has taken its name, or the experiment is a new one."""


class OtherExperiment(Superseded):
    """The server has another experiment of this name, as after it was reset."""

    def __init__(self, message: str, experiment_id: str = "") -> None:
        super().__init__(message)
        self.experiment_id = experiment_id


class StateError(FedbanditError):
    """The state cannot be read or saved."""


class Stopped(Exception):
    """A wait was ended by a request to stop."""
