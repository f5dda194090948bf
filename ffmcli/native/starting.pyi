from ffmcli.core.arrays import F32, U64

def fill_vectors(
    vectors: F32, keys: U64, fields: U64, factors: int, seed: int, low: float, high: float
) -> None: ...
