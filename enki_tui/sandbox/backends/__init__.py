"""The programs and kernel features that can confine a command, behind one interface."""
