"""From files to arrays and DataFrames."""
