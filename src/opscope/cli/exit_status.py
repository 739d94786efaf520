"""The exit statuses, which mean the same for every command."""

OK = 0
FINDING = 1
"""The command worked, and found a mismatch, a difference or an error in the model."""
BAD_INPUT = 2
"""A flag or a file cannot be used, or the command has failed in any other way."""
INTERRUPTED = 130
"""What shells report after Ctrl-C: 128 + SIGINT."""
