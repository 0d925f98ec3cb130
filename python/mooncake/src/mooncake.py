"""Ferry, in place of Mooncake's package of this name. It has only mooncake.engine."""

import ferry_mooncake

__path__ = ferry_mooncake.__path__
