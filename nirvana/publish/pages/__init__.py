"""The Markdown pages of a report. GitHub shows them as they are, and the site is made from them."""
