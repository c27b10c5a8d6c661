"""Whether signing gets dearer as a store's statements pile up.

Run it as `python benchmarks/signing.py [COUNT]`. It prints the median processor time of the twenty
calls around the 20th, and of the last twenty. All calls name one ref, or one run.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import kstore

_FIXTURES = Path(__file__).parents[1] / "fixtures" / "leaderboard"
_RUNS = ("rmsnorm-triton", "rmsnorm-eager")
_KEY = kstore.PrivateKey.generate()
_CALLS: dict[str, Callable[[kstore.Store, int], object]] = {
    "ref update": lambda store, n: store.ref_set("baseline", _RUNS[n % 2], key=_KEY),
    "seal": lambda store, n: store.seal(_KEY),
    "attestation": lambda store, n: store.attest(
        _RUNS[0], type="reproduced", note=str(n), key=_KEY
    ),
}


def milliseconds(call: Callable[[kstore.Store, int], object], count: int) -> list[float]:
    costs = []
    with tempfile.TemporaryDirectory() as folder, kstore.Store.init(folder) as store:
        store.add(_FIXTURES)
        store.trust_root(_KEY)
        for number in range(count):
            started = time.process_time()
            call(store, number)
            costs.append((time.process_time() - started) * 1000)
    return costs


def main(count: int) -> None:
    for name, call in _CALLS.items():
        costs = milliseconds(call, count)
        early, late = median(costs[10:30]), median(costs[-20:])
        print(f"{name}: 20th {early:.2f} ms, {count:,}th {late:.2f} ms, {late / early:.2f} times")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
