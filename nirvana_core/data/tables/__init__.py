"""From CSV, Excel and Parquet files to typed columns."""
