"""Policies that reach whatever goal they are given."""
