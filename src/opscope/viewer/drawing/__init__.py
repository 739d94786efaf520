"""What a scene looks like: its labels and colours, and its forms as DOT and as a text tree."""
