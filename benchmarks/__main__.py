"""Races tfext against its peers in training. A full run rewrites the docs' table."""

import argparse
import os
import time
import warnings

import tensorflow as tf

from benchmarks import measures, report


def main() -> None:
    by_name = {measure.__name__: measure for measure in measures.ALL}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=by_name, help="print just these measures")
    only = parser.parse_args().only
    tf.get_logger().setLevel("ERROR")
    warnings.simplefilter("ignore")
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"  # For the contestants.
    results = []
    for name in only or by_name:
        start = time.perf_counter()
        for result in by_name[name]():
            print(report.row(result), flush=True)
            results.append(result)
        print(f"`{name}` took {time.perf_counter() - start:.0f} s", flush=True)
    if not only:
        report.write(results)


if __name__ == "__main__":
    main()
