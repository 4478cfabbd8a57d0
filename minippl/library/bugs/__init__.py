"""What BUGS has and Stan lacks. The names start with `bugs.`, so no Stan program can spell them."""
