"""What the runtimes share that run a format of their own, in a child process."""
