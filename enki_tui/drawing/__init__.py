"""What a conversation looks like, in Rich alone, so that the app and the line REPL draw it alike."""
