"""Answer a coding agent's questions over the Model Context Protocol, on stdin and stdout.

The agent's host starts this command. It only reads. It needs the extra 'ilfate[mcp]'."""

import argparse
import sys

from ilfate.base.errors import IlfateError
from ilfate.cli.console import note

EXAMPLES = """
ilfate mcp      # in the host's settings: {"command": "ilfate", "args": ["mcp"]}
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Each call of a tool names its own build."""


def run(args: argparse.Namespace) -> int:
    from importlib.util import find_spec

    # The first version of the SDK has another interface, and lacks this package.
    if find_spec("mcp") is None or find_spec("mcp_types") is None:
        raise IlfateError("version 2 of the MCP SDK is not installed; install ilfate as 'ilfate[mcp]'")
    from ilfate.cli.agent.server import serve

    if sys.stdin and sys.stdin.isatty():
        note("waiting for an MCP client on stdin; name this command in your agent's settings instead")
    serve()
    return 0
