"""From the IR to native code. It knows nothing of statistics."""
