"""A general library for Monte Carlo dropout and validators. It knows no paper, notebook or built-in case.

Programs reach it through the names of `nirvana`, which are the documented ones.
"""

from nirvana_core.environment import choose_quiet_tensorflow
from nirvana_core.own_code import track

choose_quiet_tensorflow()
track(__name__, presentation=("commands/",))
