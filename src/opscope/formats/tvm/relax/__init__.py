"""Parsers for Relax's TVMScript and JSON."""
