"""The verdict: whether the outputs agree, and what that statement covers."""
