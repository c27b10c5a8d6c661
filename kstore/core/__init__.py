"""The manifest store. It knows nothing of checkouts, settings, CI, tools' formats or HTML."""

__version__ = "0.2.0"
