"""Parsers for Relay's text and JSON."""
