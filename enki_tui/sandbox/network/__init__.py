"""The proxy through which commands reach hosts, and the ports that lead in and out of the sandbox."""
