"""What git needs to work in the sandbox, and what keeps a repository from running a program on the host."""
