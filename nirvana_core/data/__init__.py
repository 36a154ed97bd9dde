"""From files to arrays, and the splits of their rows."""
