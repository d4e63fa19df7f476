"""A running session with no UI, and what can be done to it. Front ends reach a session only through here."""
