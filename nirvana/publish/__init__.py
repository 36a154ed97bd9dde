"""Running the notebooks, and turning their results into Markdown pages and a site."""
