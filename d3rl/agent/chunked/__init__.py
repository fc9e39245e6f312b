"""Policies that plan several actions at once."""
