"""Training and predicting on a Dask cluster (the extra `dask`)."""

from ffmcli.util.errors import import_extra

import_extra("distributed", "dask")
