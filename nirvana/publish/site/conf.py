"""Sphinx's settings."""

project = "NIRVANA"
extensions = ["myst_parser", "nirvana.publish.site.extension"]
myst_heading_anchors = 4  # the same anchors as on GitHub
smartquotes = False  # it would change users' labels and the commands' options
highlight_language = "none"
suppress_warnings = ["misc.highlighting_failure", "myst.header"]

html_theme = "furo"
html_title = "NIRVANA"
html_static_path = ["static"]
html_css_files = ["report.css"]
html_js_files = [("report.js", {"defer": "defer"})]
html_copy_source = False
html_show_copyright = False
html_use_index = False
html_show_search_summary = False  # it fetches pages, which a browser does not allow from a file
html_theme_options: dict[str, object] = {"top_of_page_buttons": []}
