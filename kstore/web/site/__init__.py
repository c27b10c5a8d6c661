"""Shows a store as web pages.

`routes` says which page is at which address, and `pages` makes each one. A server asks for one
page at a time. `build` asks for all of them, and `publishing` writes them to a folder or a mirror.
`projects` turns the series into the data that the dashboards' scripts draw.
"""
