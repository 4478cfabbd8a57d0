"""Data as R and WinBUGS write them. They are parsed, and never evaluated."""
