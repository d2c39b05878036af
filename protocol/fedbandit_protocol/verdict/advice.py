"""The commands that follow the verdict's advice, quoted for a POSIX shell."""

import shlex

from ..experiment.spec import Spec


class Advice:
    """It notes each command that it words. Only a live experiment can be revised."""

    def __init__(self, spec: Spec) -> None:
        self._name, self.live = spec.name, spec.sync.mode == "live"
        self.commands: list[str] = []

    def revise(self, lead: str, option: str, *values: str) -> str:
        """A sentence that ends in the command, with a space before it; nothing in lockstep."""
        if not self.live:
            return ""
        # A name that starts with a dash must not be taken for an option.
        options = [w for value in values for w in ([f"{option}={value}"] if value[0] == "-" else [option, value])]
        options = options or [option]
        words = [*options, "--", self._name] if self._name[0] == "-" else [self._name, *options]
        if (command := shlex.join(["fedbandit", "revise", *words])) not in self.commands:
            self.commands.append(command)
        return f" {lead}: `{command}`."
