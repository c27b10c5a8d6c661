from tests.support.importing import outside_any_checkout, project, results

__all__ = ["outside_any_checkout", "project", "results"]
