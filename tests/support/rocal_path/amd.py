"""With this folder on `sys.path`, a spawned process imports the stand-in for rocAL."""

import sys

from support.rocal_stand_in import modules

sys.modules.update(modules())
