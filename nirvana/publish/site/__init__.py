"""The report's pages and the manual as one site, through Sphinx with MyST and Furo."""
