"""Offers the public API, as a thin front with one file for each family of commands.

Importing costs more than most commands do, so each method imports what it uses.
"""

from kstore.store.adding import Adding
from kstore.store.ci import Ci
from kstore.store.evidence import Evidence
from kstore.store.history import History
from kstore.store.importing import Importing
from kstore.store.maintaining import Maintaining
from kstore.store.measuring import Measuring
from kstore.store.queries import Queries
from kstore.store.reruns import Reruns
from kstore.store.serving import Serving
from kstore.store.trust import Trust


class Store(
    Ci,
    Adding,
    Queries,
    Trust,
    Evidence,
    Reruns,
    Importing,
    History,
    Measuring,
    Maintaining,
    Serving,
):
    """A store holds benchmark evidence. Make one with `init`, `open`, `find`, `memory` or `clone`.

    Each command has a method of its name. None prints or exits, and all that they raise is a
    `KstoreError`. Threads may share one `Store`, and processes one folder.
    """
