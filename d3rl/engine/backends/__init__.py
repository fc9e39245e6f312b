"""Faster ways to run an update: tracing and compiling it, oneDNN, bfloat16 and CUDA graphs."""
