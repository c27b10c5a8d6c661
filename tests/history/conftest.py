from tests.importers.support import outside_any_checkout, project, results

__all__ = ["outside_any_checkout", "project", "results"]
