"""From results to files, pages and a site."""
