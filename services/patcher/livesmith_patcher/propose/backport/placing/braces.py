"""Gives an `if` or a loop the braces that its indentation asks for, once a hunk is merged in."""

from collections.abc import Collection
from dataclasses import replace

from livesmith_patcher.propose.backport.placing.lines import Line


def with_braces(lines: list[Line], touched: Collection[Line]) -> list[Line]:
    """The fix's kernel may have had braces where the target needed none, or the reverse."""
    lines, owners = list(lines), {line.owner for line in touched}
    for at in reversed(range(len(lines))):
        head = lines[at]
        if not head.is_head or head.owner not in owners or "switch" in head.tokens:
            continue
        code = [n for n in range(at + 1, len(lines)) if lines[n].is_code]
        end = next((n for n in code if lines[n].indent <= head.indent), len(lines))
        body = [n for n in code if n < end]
        if not body or not any(line in touched for line in lines[at : end + 1]):
            continue
        after = lines[end] if end < len(lines) and lines[end].indent == head.indent else None
        own = [lines[n] for n in body if lines[n].indent == head.indent + 1]
        has_several = sum(line.tokens[0] not in ("}", "else") for line in own) > 1
        is_closed = bool(after and after.tokens[0] == "}")
        if head.awaits_body and (has_several or is_closed):
            head = lines[at] = head.with_tokens((*head.tokens, "{"))
        following = [(lines[n].indent, lines[n].tokens) for n in code if n >= end][:2]
        if following == [(head.indent, ("}",))] * 2:
            del lines[end]  # the fix closes a block that the target has closed already
        if head.awaits_body or is_closed:
            continue
        if after and after.tokens[0] == "else":
            lines[end] = after.with_tokens(("}", *after.tokens))
        else:
            brace = replace(head, text="\t" * head.indent + "}\n", tokens=("}",), statement=None)
            lines.insert(body[-1] + 1, brace)
    return lines
