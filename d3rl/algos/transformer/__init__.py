"""Algorithms that predict an action from a window of steps and the return still wanted."""
