"""Starting and reaping shells that owe nothing to the agent."""

import os
import signal

SHELL = "/bin/sh"
SIGNALS = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))


def spawn_shell(arguments: list[str], environment: dict[str, str], fds: tuple[int, ...]) -> int:
    """As the leader of a new process group, with these as its first descriptors."""
    actions = [(os.POSIX_SPAWN_DUP2, old, new) for new, old in enumerate(fds)]
    return os.posix_spawn(
        SHELL,
        arguments,
        environment,
        file_actions=actions,
        setpgroup=0,
        setsigdef=SIGNALS,
        setsigmask=(),
    )


def reap(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True
