"""Keeps the app apart from the terminal that shows it.

The app runs in a process of its own, on a pseudo-terminal of its own. A viewer, which is the `enkiball` command or a
browser tab's end in the web server, gets the other side of that pseudo-terminal and copies bytes both ways.
"""
