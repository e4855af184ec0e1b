"""What an expression does with the member that it names."""

from collections.abc import Collection, Sequence

from livesmith_kernel.c.types.model import Node, Use

_WRAPPERS = ("PAREN_EXPR", "CSTYLE_CAST_EXPR", "UNEXPOSED_EXPR")


def use_of(node: Node, above: Sequence[Node]) -> Use:
    """`above` is innermost first."""
    if _is_unevaluated(node, above):
        return Use.UNEVALUATED
    is_address = False
    for parent in above:
        is_first, kind = parent.children[0] is node, node.type.kind if node.type else ""
        if parent.kind == "UNEXPOSED_EXPR" and kind == "array":
            is_address = True
        elif parent.kind == "PAREN_EXPR" or (is_address and parent.kind in _WRAPPERS):
            pass
        elif is_address:
            # READ_ONCE() and WRITE_ONCE() take the address only to follow it.
            if parent.kind != "ARRAY_SUBSCRIPT_EXPR" and _unary(parent) != "*":
                break
            is_address = False
        elif _unary(parent) == "&":
            is_address = True
        elif (
            _unary(parent) in ("++", "--")
            or parent.kind == "ASM_STMT"
            or (parent.kind == "COMPOUND_ASSIGNMENT_OPERATOR" and is_first)
        ):
            return Use.UPDATE
        elif parent.kind == "BINARY_OPERATOR" and parent.name == "=" and is_first:
            return Use.WRITE
        elif parent.kind != "MEMBER_REF_EXPR" or kind != "record":
            break
        node = parent
    return Use.ADDRESS if is_address else Use.READ


def _unary(node: Node) -> str:
    return node.name if node.kind == "UNARY_OPERATOR" else ""


def _is_unevaluated(node: Node, above: Sequence[Node]) -> bool:
    """Under sizeof, or in a typeof, which is a child of the cast or variable that it types."""
    for parent in above:
        is_type = parent.children[-1] is not node or node.kind == "PAREN_EXPR"
        if parent.kind in ("CXX_UNARY_EXPR", "STATIC_ASSERT", "TYPEDEF_DECL"):
            return True
        if parent.kind == "GENERIC_SELECTION_EXPR" and parent.children[0] is node:
            return True
        if parent.kind == "CSTYLE_CAST_EXPR" and parent.children[-1] is not node:
            return True
        if parent.kind == "VAR_DECL" and is_type and "typeof" in str(parent.type):
            return True
        node = parent
    return False


def combined(uses: Collection[Use]) -> Use:
    """A macro may do several things with its argument."""
    if Use.ADDRESS not in uses and {Use.READ, Use.WRITE} <= set(uses):
        return Use.UPDATE
    return max(uses, key=list(Use).index)
