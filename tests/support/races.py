"""Code that runs another command in the middle of a sync."""

# Runs another command to its end, just before the first step that changes the remote.
MEANWHILE = """
import subprocess
replace = agent_memory.Remote.replace
def interrupted(*arguments):
    agent_memory.Remote.replace = replace
    unconfined(subprocess.run, COMMAND, env=ENVIRONMENT, check=True, capture_output=True, timeout=30)
    return replace(*arguments)
agent_memory.Remote.replace = interrupted
"""


def meanwhile(machine, *arguments):
    return f"COMMAND = {[*machine.command(), *arguments]!r}; ENVIRONMENT = {machine.env!r}\n{MEANWHILE}"
