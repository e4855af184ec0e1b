"""The code behind each strategy. Each gives a proposal, or raises Refused."""

from collections.abc import Callable

from livesmith_contracts.advice import Strategy
from livesmith_patcher.propose.backport.calls.calls import adapt_api
from livesmith_patcher.propose.backport.calls.conditionals import adapt_conditional
from livesmith_patcher.propose.backport.calls.fields import follow_field
from livesmith_patcher.propose.backport.calls.helpers import rename_helper
from livesmith_patcher.propose.backport.calls.includes import add_include
from livesmith_patcher.propose.backport.placing.strategy import follow_file, place_hunks
from livesmith_patcher.propose.backport.prerequisites import copy_prerequisite
from livesmith_patcher.propose.context import Proposal, RewriteContext
from livesmith_patcher.propose.kpatch import relocate
from livesmith_patcher.propose.kpatch.exports import localise_export
from livesmith_patcher.propose.kpatch.keys import plain_key
from livesmith_patcher.propose.kpatch.static_locals import keep_static_local
from livesmith_patcher.propose.model import model_patch
from livesmith_patcher.propose.state.strategy import restructure

STRATEGIES: dict[Strategy, Callable[[RewriteContext], Proposal]] = {
    Strategy.PLACE_HUNKS: place_hunks,
    Strategy.FOLLOW_FILE: follow_file,
    Strategy.ADAPT_API: adapt_api,
    Strategy.RENAME_HELPER: rename_helper,
    Strategy.ADD_INCLUDE: add_include,
    Strategy.COPY_PREREQUISITE: copy_prerequisite,
    Strategy.ADAPT_CONDITIONAL: adapt_conditional,
    Strategy.FOLLOW_FIELD: follow_field,
    Strategy.HOIST: relocate.hoist,
    Strategy.CONFINE_HEADER: relocate.confine_header,
    Strategy.LOCALISE_EXPORT: localise_export,
    Strategy.PLAIN_KEY: plain_key,
    Strategy.KEEP_STATIC_LOCAL: keep_static_local,
    Strategy.COPY_TABLE: relocate.copy_table,
    Strategy.COPY_LIB_FUNCTION: relocate.copy_lib_function,
    Strategy.RESTRUCTURE: restructure,
    Strategy.MODEL_PATCH: model_patch,
}
