"""A store as web pages.

`pages` makes each one. `build` asks it for all of them and `folder` writes those, while `live`
asks for one at a time.
"""
