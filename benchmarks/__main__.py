"""Run benchmarks, and print their figures as a Markdown table."""

import argparse
import importlib
import pkgutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

import benchmarks
from benchmarks.harness import BENCHMARKS, HEADINGS, Bench


def main():
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if module.name != "__main__":
            importlib.import_module(f"benchmarks.{module.name}")
    defaults = [name for name, each in BENCHMARKS.items() if each.default]
    others = [name for name in BENCHMARKS if name not in defaults]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = f"by default: {', '.join(defaults)}. Only if named: {', '.join(others)}"
    parser.add_argument("names", nargs="*", metavar="NAME", help=names)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of the data")
    parser.add_argument("--repeat", type=int, default=3, help="take the median of so many runs")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep prepared data for next time")
    parser.add_argument("--prepare", action="store_true", help="only prepare data, for --keep")
    args = parser.parse_args()
    # "shapes" stands for all of "shapes-json", "shapes-wide" and so on.
    chosen = []
    for wanted in args.names or defaults:
        found = (
            [wanted]
            if wanted in BENCHMARKS
            else [n for n in BENCHMARKS if n.startswith(f"{wanted}-")]
        )
        if not found:
            parser.error(f"there is no benchmark {wanted}. Choose from: {', '.join(BENCHMARKS)}")
        chosen += found
    if args.keep:
        args.keep.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="benchmarks-", dir=args.keep) as name:
        scratch = Path(name).resolve()
        kept = args.keep.resolve() if args.keep else scratch
        bench = Bench(args.scale, kept, scratch, args.repeat)
        printer = Printer()
        return max(attempt(name, bench, args.prepare, printer) for name in dict.fromkeys(chosen))


def attempt(name, bench, only_prepare, printer):
    """Returns 1 if the benchmark broke. The others still run."""
    began, chosen = time.monotonic(), BENCHMARKS[name]
    try:
        if chosen.prepare:
            chosen.prepare(bench)
        for result in () if only_prepare else chosen.run(bench):
            printer.show(result)
    except Exception:
        traceback.print_exc()
        return 1
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
    return 0


class Printer:
    """Prints results as rows. One that has other headings than the last begins a new table."""

    def __init__(self):
        self._headings = None

    def show(self, result):
        headings = getattr(result, "headings", HEADINGS)
        if headings != self._headings:
            self._headings = headings
            print()
            print_row(headings)
            print_row(["---"] * len(headings))
        print_row(result.cells())


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    sys.exit(main())
