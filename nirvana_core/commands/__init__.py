"""The commands `fit`, `check` and `update`. Each imports heavy libraries only when it runs."""
