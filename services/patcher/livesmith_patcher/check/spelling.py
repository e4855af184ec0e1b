"""The other spellings through which a patch may be read, and what each of them rests on.

A proposer's word proves nothing. A substitution counts as exact only if the checker finds its own
ground for it in the hunks' context, the target's declarations or the history of the kernel's API.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c import effects, primitives
from livesmith_kernel.c.api_history import history
from livesmith_kernel.c.patterns import occurrences, substituted
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.syntax_tree import Node
from livesmith_kernel.c.tokens import KEYWORD, Tokens, arguments, calls, is_name, tokens_of
from livesmith_patcher.check.definition import Definition

# An argument that can only reach a message or a trace.
_DIAGNOSTIC = re.compile(r"extack|__(func|FILE|LINE)__|_(RET|THIS)_IP_|SKB_DROP_REASON_\w+")
_ERROR_CODE = re.compile(r"E[A-Z0-9]{2,}")


@dataclass
class Spelling:
    scope: Scope
    declared: Sequence[Substitution]
    used: list[Substitution] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def respell(self, definition: Definition, renames: Sequence[Substitution]) -> None:
        """Writes each new statement of the expected version as the patch has it, where it can."""
        actual = {node.key: node for node in definition.actual}
        fresh = [n for n in definition.expected if n.key not in definition.in_target]
        named = {token for node in definition.target for token in node.tokens}
        self.used += [r for r in renames if any(_has(r, n.tokens, back=True) for n in fresh)]
        for node in (node for node in fresh if node.key not in actual):
            here = [r for r in self.declared if r.function in (None, definition.name)]
            exact = [*renames, *self._exact(node, here, named)]
            for rules in (exact, [*exact, *here], [*here, *exact]):
                if theirs := self._found(
                    node, rules, [n for n in actual.values() if n.key not in definition.in_target]
                ):
                    self._note(node, rules, exact)
                    node.tokens, node.declares = theirs.tokens, theirs.declares
                    break
            else:
                self._spell_as_declared(node, here, actual)

    def _spell_as_declared(
        self, node: Node, rules: list[Substitution], actual: Collection[Tokens]
    ) -> None:
        """So that a statement which the patch also changes in another way shows only that."""
        fitting = [rule for rule in rules if _has(rule, node.tokens)]
        if any(_has(rule, key, back=True) for rule in fitting for key in actual):
            self._note(node, rules, [])
            node.tokens = substituted(rules, node.tokens) or node.tokens

    def _found(self, node: Node, rules: list[Substitution], actual: list[Node]) -> Node | None:
        if not (tokens := _plain(substituted(rules, node.tokens))):
            return None
        for other in actual:
            if other.form is not node.form or bool(other.declares) != bool(node.declares):
                continue
            ours, theirs = (Node(node.form, side).key for side in (tokens, _plain(other.tokens)))
            if len(ours) == len(theirs):
                pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if a != b]
                if len(pairs) <= 1 and all(are_aliases(self.scope, *pair) for pair in pairs):
                    return other
        return None

    def _note(self, node: Node, rules: list[Substitution], exact: list[Substitution]) -> None:
        tokens = node.tokens
        for rule in rules:
            if not _has(rule, tokens):
                continue
            tokens = substituted([rule], tokens)
            self.used.append(rule)
            what = f"`{rule.upstream}` as `{rule.target}`"
            if _reverses(rule):
                self.faults.append(f"Writing {what} reverses what the fix does.")
            elif rule not in exact:
                self.doubts.append(f"The patch writes {what}. Nothing proves them the same.")
        for rule in self.declared:
            given = (_plain(tokens_of(side)) for side in (rule.upstream, rule.target))
            self.used += [rule] * (_has(rule, tokens) and len(set(given)) == 1)

    def _exact(
        self, node: Node, declared: Sequence[Substitution], named: set[str]
    ) -> Iterator[Substitution]:
        """Only what the target cannot write as the fix does has another spelling."""
        known = history()
        for entry in (*known.helpers, *known.arguments):
            rule = entry.rule("arguments" if entry in known.arguments else "helper")
            is_statement = node.tokens[0] == tokens_of(entry.upstream)[0]
            if not _has(rule, node.tokens) or (entry.statement and not is_statement):
                continue
            called = (n for n, _ in calls(tokens_of(rule.target)) if not KEYWORD.fullmatch(n))
            has_form = all(map(self.scope.knows, called))
            is_needed = entry in known.arguments or self._lacks(rule, named)
            is_even = _evaluates_alike(rule, node.tokens)
            if has_form and is_needed and is_even and entry.holds(self.scope.definitions):
                yield rule
        for entry in known.variables:
            if entry.upstream not in named and entry.target in named:
                yield entry.rule("variable")
        for rule in declared:
            if rule.basis == "memory" and rule.precedent and rule.kind != "field":
                yield from [rule] * (rule.kind == "arguments" or self._lacks(rule, named))

    def _lacks(self, rule: Substitution, named: set[str]) -> bool:
        old = set(tokens_of(rule.upstream)) - set(tokens_of(rule.target)) - named
        names = [t for t in old if is_name(t) and t[0] != "$" and not KEYWORD.fullmatch(t)]
        return any(rule.kind == "variable" or not self.scope.knows(name) for name in names)


def _plain(tokens: Tokens) -> Tokens:
    """Without the arguments that only reach a message."""
    result: list[str] = []
    at = 0
    while at < len(tokens):
        given = arguments(tokens, at + 1) if is_name(tokens[at]) else None
        if not given or KEYWORD.fullmatch(tokens[at]) or primitives.only_logs(tokens[at]):
            result.append(tokens[at])
            at += 1
            continue
        kept = [_plain(argument) for argument in given[0] if not _is_diagnostic(argument)]
        result += [tokens[at], "(", *[t for argument in kept for t in (",", *argument)][1:], ")"]
        at = given[1]
    return _bare(tuple(result))


def are_aliases(scope: Scope, a: str, b: str) -> bool:
    """Whether the target's only definition of one name is a macro for the other."""
    for name, other in ((a, b), (b, a)) if is_name(a) and is_name(b) else ():
        if [item.tokens for _, item in scope.definitions(name)] == [(f"#define {name} {other}",)]:
            return True
    return False


def _has(rule: Substitution, tokens: Tokens, *, back: bool = False) -> bool:
    pattern = rule.model_copy(update={"upstream": rule.target}) if back else rule
    return next(occurrences(pattern, tokens), None) is not None


def _bare(tokens: Tokens) -> Tokens:
    """Without the parentheses that a substitution puts around a plain name."""
    text = " ".join(("", *tokens, ""))
    plain = re.sub(r"(?<=[^\w)\]] )\( (\w+(?: (?:->|\.) \w+)*) \) (?=->|\.|[,)])", r"\1 ", text)
    return tokens if plain == text or '"' in text else tuple(plain.split())


def _is_diagnostic(argument: Tokens) -> bool:
    is_path = all(is_name(token) or token in effects.MEMBER_OF for token in argument)
    return bool(argument and is_path and _DIAGNOSTIC.fullmatch(argument[-1]))


def _evaluates_alike(rule: Substitution, tokens: Tokens) -> bool:
    """An argument with an effect must be evaluated exactly once, as it was."""
    form = re.sub(r"sizeof\(\$\d\)", "", rule.target)
    for slot in re.findall(r"\$\d", rule.upstream):
        each = occurrences(rule.model_copy(update={"target": slot}), tokens)
        if form.count(slot) != 1 and any(effects.has_effect(found[2]) for found in each):
            return False
    return True


def _reverses(rule: Substitution) -> bool:
    old, new = tokens_of(rule.upstream), tokens_of(rule.target)
    codes = [spelled(list(filter(_ERROR_CODE.fullmatch, side))) for side in (old, new)]
    is_opposite = bool(old and new) and primitives.are_opposites(old[0], new[0])
    return is_opposite or (bool(codes[0]) and not codes[1])
