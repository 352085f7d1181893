"""The asset cache: one load for a key, in order of need, kept within a budget."""

from ._asset import CURRENT, AssetHandle
from ._cache import Assets, AssetStats, EngineAssets
from ._streaming import MOST_STREAMING_WORKERS, Streaming, open_streaming
