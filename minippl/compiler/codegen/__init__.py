"""From the IR to running native code."""
