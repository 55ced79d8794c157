"""Measures trainshed beside its peers and baselines. Each part gets a new service."""

import argparse

import endpoints
import latency
import load
import s3
from built_in_xgboost import built_in_xgboost
from common import temporary_shed
from growth import growth
from pipelines import pipelines
from processing import processing
from search import search
from transform import transform
from whole_loop import whole_loop

PARTS = {
    part.__name__: part
    for part in (
        whole_loop,
        latency.one_script,
        latency.many_scripts,
        latency.thousands_of_scripts,
        latency.functions,
        latency.pytorch,
        latency.sdk,
        latency.commands,
        load.overhead,
        load.packing,
        load.logs,
        load.history,
        s3.transfers,
        s3.listings,
        built_in_xgboost,
        processing,
        transform,
        search,
        pipelines,
        growth,
        *endpoints.PARTS.values(),
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    for name in parser.parse_args().parts or PARTS:
        print(f"{name}: {PARTS[name].__doc__}", flush=True)
        with temporary_shed() as shed:
            PARTS[name](shed)


if __name__ == "__main__":
    main()
