"""Plain words for what the log records in livesmith's own terms, or in the compiler's."""

import re

from livesmith_contracts.advice import COPY_PREFIX, Strategy
from livesmith_contracts.codes import ReasonCode

_OTHER_SOURCE = "The fix was written for a kernel whose source differs from this one's."
_DOES_NOT_COMPILE = "The fix uses something that this kernel lacks, or has in another form."
OBSTACLES = {
    ReasonCode.CONTEXT_MISMATCH: _OTHER_SOURCE,
    ReasonCode.FILE_MISSING: _OTHER_SOURCE,
    ReasonCode.API_MISMATCH: _DOES_NOT_COMPILE,
    ReasonCode.MISSING_API_OR_INCLUDE: _DOES_NOT_COMPILE,
    ReasonCode.FIELD_MISMATCH: _DOES_NOT_COMPILE,
    ReasonCode.TYPE_MISMATCH: _DOES_NOT_COMPILE,
    ReasonCode.STRUCT_ABI_CHANGE: "A livepatch cannot change the layout of a type.",
    ReasonCode.STRUCT_OR_DATA_CHANGE: "A livepatch cannot replace a variable or a table.",
    ReasonCode.INIT_FUNCTION: "A livepatch cannot replace code that is freed after it has run.",
    ReasonCode.NO_FENTRY: "A livepatch can replace only functions that ftrace can hook.",
    ReasonCode.SYMBOL_CRC_CHANGE: "A livepatch cannot change the type of an exported symbol.",
    ReasonCode.POINTER_INTO_MODULE: "A livepatch module holds a whole new copy of each function "
    "that the fix changes or is inlined into, with its strings. The kernel must not point to "
    "any of that once the module is unloaded.",
}
_BY_A_MODEL = "A language model wrote the patch."
STRATEGIES = {
    Strategy.PLACE_HUNKS: "The hunks that did not apply are put where this kernel's code is most "
    "like their context.",
    Strategy.FOLLOW_FILE: "The change is made in the file where this kernel has that code.",
    Strategy.ADAPT_API: "Calls are adapted to the arguments that this kernel's functions take.",
    Strategy.RENAME_HELPER: "A helper that this kernel lacks is replaced by one that it has.",
    Strategy.ADD_INCLUDE: "A missing #include is added.",
    Strategy.COPY_PREREQUISITE: "Small definitions that this kernel lacks are copied from the "
    "kernel that the fix was written for.",
    Strategy.ADAPT_CONDITIONAL: "An #if is adapted to this kernel's configuration options.",
    Strategy.FOLLOW_FIELD: "A struct member is used under the name that it has in this kernel.",
    Strategy.HOIST: "The function that cannot be replaced stays as it is. Its callers are "
    "replaced, and call a fixed copy.",
    Strategy.CONFINE_HEADER: "The header's code stays as it is. Those of its users that can be "
    "replaced use a fixed copy.",
    Strategy.LOCALISE_EXPORT: "A symbol that the fix exports is used inside the module only.",
    Strategy.PLAIN_KEY: "A static key or static call is used without run-time code patching.",
    Strategy.KEEP_STATIC_LOCAL: "Static local variables stay those of the running kernel.",
    Strategy.WRAP_FUNCTION: "A function pointer leads through a wrapper, so that CPUs with "
    "indirect branch tracking accept it.",
    Strategy.COPY_TABLE: "The table stays as it is, and the patched functions use a fixed copy.",
    Strategy.COPY_LIB_FUNCTION: "The library function stays as it is, and its callers use a "
    "fixed copy.",
    Strategy.RESTRUCTURE: "What a livepatch cannot change is left as this kernel has it, and is "
    "worked around as follows.",
    Strategy.MODEL_PATCH: _BY_A_MODEL,
    Strategy.MODEL_EDIT: _BY_A_MODEL,
    Strategy.MODEL_CANDIDATE: _BY_A_MODEL,
}
# After the prefix. The first that matches holds.
_GENERATED = {
    r"(pre_patch|post_patch|pre_unpatch|post_unpatch)_all": "The livepatch callback, which runs "
    "the steps of that phase in order",
    r"pre_patch_pin_\w+": "Takes a reference to the module itself, so that it can never be removed",
    r"pre_patch_\w+": "A step that runs on loading, before any function is replaced",
    r"post_patch_\w+": "A step that runs once all tasks use the new code",
    r"pre_unpatch_\w+": "A step that runs on disabling, before the old code is back",
    r"post_unpatch_\w+": "A step that runs once all tasks use the old code again",
    r"string_\w+": "A heap copy of a string, made on loading and never freed",
    r"padding_\w+": "Reaches a new field that is kept in unused bytes of its struct",
    r"taken_\w+": "Makes linking fail if another fix uses the same unused bytes",
    r"shadow_\w+": "Keeps a new field in a shadow variable, outside its struct",
    r"rcu_\w+": "Allocates the rcu_head that the fix adds to a struct, for one grace period",
    r"undo_if_replaced": "Has a later livepatch run this one's unloading steps when it replaces it",
    r"share_with_successor|is_last_sharer|bytes_to_restore|end_sharing": "Tracks the tables and "
    "shadow variables that this livepatch shares with one that replaces it",
    r"saved_\w+": "The table's old values",
    r"write_\w+": "Writes the fix's values into the kernel's table",
    r"restore_\w+": "Writes the table's old values back",
    r"edit_\w+": "Makes a read-only table writable for the time of a write",
    r"busy_\w+|count_on_entry|leave_\w+": "Counts the tasks in a function, for unloading to wait",
    r"fixed_\w+": "A copy of a table, with the fix's values",
    r"endbr_\w+": "Only calls the function of that name, and is a valid indirect branch target",
}
_CODE_SPAN = re.compile(r'(`[^`]*`|"[^"]*")')
_OUTSIDE_CODE = (
    (r"\b([Tt])he target\b", r"\1his kernel"),
    # gcc's names for parts and clones of a function, and for a static local.
    (r"(?<=\w)(?:\.(?:part|isra|constprop|cold)\.\d+)+", ""),
    (r"(?<=[a-z_])\.\d+\b", ""),
    (r"\b__PRETTY_FUNCTION__\b", "the function's name (__func__)"),
    # The audit's mark for a value that has no name in the source.
    (r"(?<=[( ])_(?=[,)])", "…"),
    (r" The window is (?:the life of|each transition).*", ""),
    (r"\bthe generic load\b", "the general load that runs while the module is switched"),
    (r"^Redirected; ", "Calls were redirected to the module; "),
    (r"^Place the hunk at line (\d+), at a similarity of 0\.0?(\d+)\.",
     r"The hunk at the fix's line \1 goes to a place whose lines are \2% like its context."),
    (r"^Place the hunk at line (\d+), at a similarity of 1\.00\.",
     r"The hunk at the fix's line \1 goes to a place that has all of its context."),
)  # fmt: skip
_IN_EVIDENCE = (
    (r"^in (\w+), (.*) is new$", r"\1: the fix adds \2"),
    (r"^in (\w+), (.*) is removed$", r"\1: the fix removes \2"),
    (r"\(\) at (\S+) has another value$", r"() at \1 gets other arguments"),
    (r"store at (\S+) has another value$", r"store at \1 writes another value"),
    (r"only (old|new) code uses it as at (\S+)", r"the use at \2 is only in the \1 code"),
    (r"bears on what it hands out$", "affects its output"),
    (r"computes otherwise$", "computes something else"),
    (r"returns with (.*) of (.*) before the fix, and (.*) after$",
     r"changes the count on \2 by \1 without the fix, and by \3 with it"),
)  # fmt: skip


def plain(sentence: str) -> str:
    parts = _CODE_SPAN.split(sentence)
    for pattern, words in _OUTSIDE_CODE:
        parts[::2] = (re.sub(pattern, words, part) for part in parts[::2])
    return "".join(parts)


def plain_evidence(line: str) -> str:
    for pattern, words in _IN_EVIDENCE:
        line = re.sub(pattern, words, line)
    return plain(line)


def purpose_of(generated_name: str) -> str | None:
    rest = generated_name.removeprefix(COPY_PREFIX)
    return next((said for name, said in _GENERATED.items() if re.fullmatch(name, rest)), None)
