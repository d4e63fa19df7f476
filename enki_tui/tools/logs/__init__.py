"""The search_logs tool of the toolset ops."""
