"""The parts of `ilfate mcp`: the tools, the builds that stay open, paging, and the server."""
