"""Ferry, in place of NIXL's package of this name."""

import ferry_nixl

ferry_nixl._import_as(__name__)
