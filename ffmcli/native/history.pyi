from ffmcli.util.arrays import F32, I64, U32

BIAS: int
TREND: int
FIRST_FACTOR: int
OLDER_SAMPLES: int

def unit_contexts(vectors: F32, lags: F32, items: U32, firsts: I64, ends: I64) -> F32: ...

class HistoryLearner:
    def __init__(
        self,
        table: F32,
        accumulators: F32,
        lags: F32,
        lag_accumulators: F32,
        offsets: I64,
        features: U32,
        values: F32,
        items: U32,
        firsts: U32,
        ends: U32,
        context_rows: U32,
        size: int,
        negatives: int,
        rate: float,
        own_rate: float,
        lag_rate: float,
        dropout: float,
        sharpness: float,
    ) -> None: ...
    def forward(self, events: I64, negatives: U32, seed: int) -> tuple[F32, F32, F32]: ...
    def drop_false_negatives(self, odds: F32, recent_too: bool) -> None: ...
    def backward(self, contexts: F32, items: F32, negatives: F32) -> None: ...
    def gradients(self) -> tuple[U32, F32, F32]: ...
    def step(self) -> None: ...
