"""Types, scopes and block rules."""
