"""Writes and reads Parquet with pandas and pyarrow.

    python tables.py nfs://server/export/folder [OPTIONS]
"""
import sys

import fsspec
import pandas
import pyarrow.dataset


def main(url: str, options: str = "") -> None:
    storage = {"options": options}
    readings = pandas.DataFrame({"sensor": [n % 4 for n in range(100_000)], "value": range(100_000)})

    # Installing the package is all that it takes for pandas to know these URLs.
    readings.to_parquet(f"{url}/readings.parquet", storage_options=storage)
    print(len(pandas.read_parquet(f"{url}/readings.parquet", columns=["value"], storage_options=storage)), "rows")

    # pyarrow takes the file system and a path of the server's.
    filesystem, folder = fsspec.url_to_fs(f"{url}/by-sensor", **storage)
    pyarrow.dataset.write_dataset(pyarrow.table(readings), folder, filesystem=filesystem, format="parquet",
                                  partitioning=["sensor"], partitioning_flavor="hive")
    dataset = pyarrow.dataset.dataset(folder, filesystem=filesystem, partitioning="hive")
    print(dataset.count_rows(filter=pyarrow.dataset.field("sensor") == 2), "of sensor 2")


if __name__ == "__main__":
    main(*sys.argv[1:])
