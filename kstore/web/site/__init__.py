"""Shows a store as web pages.

`routes` says which page is at which address, and `pages` makes each one. `build` asks for all of
them, which `folder` or `publishing` writes, while `live` asks for one at a time. `projects` turns
the series table into the data that the dashboards' scripts draw.
"""
