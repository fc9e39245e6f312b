"""Policies that predict an action from a window of steps and the return that is still wanted."""
