"""Pairing two models' nodes, so that as few changes as possible are left to report."""
