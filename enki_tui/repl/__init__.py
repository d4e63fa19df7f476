"""The line REPL: the same conversation and commands as the app, in the terminal's own scrollback."""
