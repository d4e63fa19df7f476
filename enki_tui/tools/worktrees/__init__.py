"""What a session's worktree and a subagent's have in common: git's scripts, what they lack, and merging back."""
