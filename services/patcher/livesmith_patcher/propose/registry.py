"""The code behind each strategy. Each gives a proposal, or raises Refused."""

from collections.abc import Callable

from livesmith_contracts.advice import Strategy
from livesmith_patcher.propose.backport.compiling import (
    arguments,
    fields,
    helpers,
    includes,
    local_variables,
    options,
)
from livesmith_patcher.propose.backport.compiling.errors import Rewrite
from livesmith_patcher.propose.backport.placing.hunks import follow_file, place_hunks
from livesmith_patcher.propose.backport.prerequisites import copy_prerequisite
from livesmith_patcher.propose.backport.strategies import and_then, fixing
from livesmith_patcher.propose.context import Proposal, RewriteContext
from livesmith_patcher.propose.kpatch import relocate
from livesmith_patcher.propose.kpatch.exports import localise_export
from livesmith_patcher.propose.kpatch.keys import plain_key
from livesmith_patcher.propose.kpatch.static_locals import keep_static_local
from livesmith_patcher.propose.kpatch.wrappers import wrap_function
from livesmith_patcher.propose.model import model_patch
from livesmith_patcher.propose.state.strategy import restructure

# For each compile error these are tried from the top, so the guesses come last.
ERROR_REWRITES: tuple[tuple[Strategy, Rewrite], ...] = (
    (Strategy.ADAPT_CONDITIONAL, options.older_option),
    (Strategy.ADD_INCLUDE, includes.older_header),
    (Strategy.ADD_INCLUDE, includes.add_prototype),
    (Strategy.ADD_INCLUDE, includes.add_include),
    (Strategy.RENAME_HELPER, helpers.older_name),
    (Strategy.ADD_INCLUDE, local_variables.declare_local),
    (Strategy.ADAPT_API, arguments.other_arguments),
    (Strategy.FOLLOW_FIELD, fields.other_field),
    (Strategy.RENAME_HELPER, helpers.other_variable),
)


def _rewrites(*strategies: Strategy) -> list[Rewrite]:
    return [rewrite for own, rewrite in ERROR_REWRITES if own in strategies]


_ALL = _rewrites(*Strategy)
STRATEGIES: dict[Strategy, Callable[[RewriteContext], Proposal]] = {
    Strategy.PLACE_HUNKS: and_then(place_hunks, _ALL),
    Strategy.FOLLOW_FILE: and_then(follow_file, _ALL),
    Strategy.ADAPT_API: and_then(fixing(_rewrites(Strategy.ADAPT_API)), _ALL),
    Strategy.RENAME_HELPER: and_then(fixing(_rewrites(Strategy.RENAME_HELPER)), _ALL),
    Strategy.ADAPT_CONDITIONAL: and_then(fixing(_rewrites(Strategy.ADAPT_CONDITIONAL)), _ALL),
    Strategy.FOLLOW_FIELD: and_then(fixing(_rewrites(Strategy.FOLLOW_FIELD)), _ALL),
    # `Case.has_rewritten_statements` relies on this one adding nothing but declarations.
    Strategy.ADD_INCLUDE: fixing(_rewrites(Strategy.ADD_INCLUDE)),
    Strategy.COPY_PREREQUISITE: copy_prerequisite,
    Strategy.HOIST: relocate.hoist,
    Strategy.CONFINE_HEADER: relocate.confine_header,
    Strategy.LOCALISE_EXPORT: localise_export,
    Strategy.PLAIN_KEY: plain_key,
    Strategy.KEEP_STATIC_LOCAL: keep_static_local,
    Strategy.WRAP_FUNCTION: wrap_function,
    Strategy.COPY_TABLE: relocate.copy_table,
    Strategy.COPY_LIB_FUNCTION: relocate.copy_lib_function,
    Strategy.RESTRUCTURE: restructure,
    Strategy.MODEL_PATCH: model_patch,
}
