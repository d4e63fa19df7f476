"""MCP servers as ordinary tools. Only `client` imports the SDK, and it is loaded when the first server starts."""
