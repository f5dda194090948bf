"""Delimited text, JSON lines, Parquet and data frames. Arrow holds the columns."""

from ffmcli.util.errors import import_extra

import_extra("pyarrow", "tables")
