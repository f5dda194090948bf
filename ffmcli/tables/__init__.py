"""CSV, TSV, Parquet and data frames. DuckDB reads the files, and Arrow holds the columns."""

from ffmcli.core.errors import import_extra

import_extra("duckdb", "tables")
import_extra("pyarrow", "tables")
