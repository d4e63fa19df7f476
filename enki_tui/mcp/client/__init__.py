"""All that needs the MCP SDK, which is slow to import."""
