"""The neutral graph that every format is read into."""
