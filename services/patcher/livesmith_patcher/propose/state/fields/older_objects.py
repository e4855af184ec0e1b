"""Refuses a new field that new code would misread in an object which predates the patch.

Such an object has only the field's initial value, whatever the fix would have stored by then. With
that value, new code must do all that old code did, and nothing that needs a better one.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property

from livesmith_kernel.c import primitives
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import Form as Shape
from livesmith_kernel.c.syntax_tree import Node
from livesmith_kernel.c.tokens import is_name
from livesmith_kernel.c.types.model import Form, Use
from livesmith_patcher.propose.state.candidate import Candidate, function_in
from livesmith_patcher.propose.state.control_flow import Body
from livesmith_patcher.propose.state.fields.added_fields import Field, Mention
from livesmith_patcher.propose.state.fields.initial_values import ZERO, InitialValue

_NUMBERS = re.compile(r"atomic(64|_long)?_t")
_REFERENCE_COUNTS = re.compile(r"struct (refcount_struct|kref|percpu_ref)")
_VALID_AS_ZERO = re.compile(
    r"struct (callback_head|rcu_head|(raw_)?spinlock|hlist_head|llist_head|rb_root)|spinlock_t"
)
_RAISES = re.compile(r"\+\+|\+=|atomic\w*_(inc|add)\w*")
_LOWERS = re.compile(r"--|-=|atomic\w*_(dec|sub)\w*")
_SETS_OR_CLEARS = re.compile(r"_*(set|clear|assign)_bit\w*|\|=|&=")
_YIELDS_ITS_VALUE = re.compile(r"(un)?likely|_*test_(and_\w+_)?bit\w*|(atomic\w*_)?(cmp)?xchg")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_FAILURE = re.compile(r"- E[A-Z0-9]+|false|NULL|\w*(DROP|ERR)\w*|goto (err|fail|drop|inval)\w*")


def demand_sound_start(
    candidate: Candidate, owner: str, field: Field, initial: InitialValue
) -> None:
    uses = [_Use(candidate, m) for m in field.mentions if m.access.form is not Form.NAMED]
    kind = field.member.type
    is_object = kind.kind != "pointer" and kind.record and not _NUMBERS.fullmatch(kind.spelled)
    found = _of_an_object(field, initial) if is_object else _of_a_value(field, initial, uses)
    if harm := next(found, None):
        raise Refused(
            f"In a {owner} that predates the patch, the new {field.name} would start as "
            f"{initial.phrase}. {harm}"
        )


def _of_an_object(field: Field, initial: InitialValue) -> Iterator[str]:
    """Such as a lock, a list's head or a work item."""
    kind = field.member.type
    if _REFERENCE_COUNTS.fullmatch(kind.canonical):
        yield "It would not count the references that old code holds, and so free too early."
    if not initial.statements and not _VALID_AS_ZERO.fullmatch(kind.canonical):
        yield f"Nothing that a livepatch can repeat makes a valid {kind.spelled} of that."
    for mention in field.mentions:
        callee = mention.operation.name if mention.operation else ""
        if re.search(r"(?i)(^|_)(init|setup)(_|$)", callee) and "del" not in callee:
            if not initial.is_given_by(mention):
                yield f"{mention.quote} has already run, and cannot be repeated."
        elif callee.startswith("wait_for_completion"):
            yield f"{mention.quote} would wait for ever for what old code has finished."


def _of_a_value(field: Field, initial: InitialValue, uses: list["_Use"]) -> Iterator[str]:
    raising = [use for use in uses if use.does(_RAISES)]
    for use in uses:
        if use.does(_LOWERS) and raising and not use.always_follows(raising):
            yield f"{use.mention.quote} would give back what old code never counted."
    setters = [use for use in uses if use.sets and not initial.is_given_by(use.mention)]
    stores = [use for use in uses if use.mention.stored]
    tests = [use for use in uses if use.when_zero is not None]
    for use in (use for use in uses if use.reads and not use.always_follows(stores)):
        # A function that sets the field itself meets the initial value in new objects too.
        others = [other for other in setters if other.mention.function != use.mention.function]
        quote, is_count = use.mention.quote, bool(raising) and not others
        if use in tests:
            if (others or raising) and use.turns_away(is_set=bool(initial.statements)):
                source = (others or raising)[0].mention.quote
                yield f"It has missed {source}, so {quote} would refuse it or skip its old work."
        elif is_count and use.is_compared_with_a_variable:
            yield f"It has missed {raising[0].mention.quote}, and {quote} compares that count."
        elif not initial.statements and use.replaces_a_zero:
            continue
        elif others and not use.is_guarded_by(tests) and not use.is_freed:
            harm = "use a NULL pointer" if field.member.type.kind == "pointer" else "rely on it"
            yield f"It has missed {others[0].mention.quote}, and {quote} would {harm}."


class _Use:
    def __init__(self, candidate: Candidate, mention: Mention) -> None:
        self._candidate, self.mention, self._text = candidate, mention, mention.text

    def does(self, operators: re.Pattern[str]) -> bool:
        text, mention = self._text, self.mention
        beside = (text.word(self._end + 1), text.word(mention.first - 1))
        is_addressed = mention.call and beside[1] == "&"
        found = [mention.call.name] if mention.call and is_addressed else []
        found += [beside[0], *[beside[1]] * (beside[1] in ("++", "--"))]
        return any(map(operators.fullmatch, found))

    @cached_property
    def _end(self) -> int:
        """The last token of the field with its indexes."""
        at = self.mention.last
        while self._text.word(at + 1) == "[" and self.mention.access.use is not Use.READ:
            at = self._text.partner[at + 1]
        return at

    @property
    def _counts(self) -> bool:
        return self.does(_RAISES) or self.does(_LOWERS)

    @property
    def sets(self) -> bool:
        """A call that is given its address may."""
        is_load = self.mention.call and self.does(
            re.compile(f"{primitives.LOADS.pattern}|test_bit")
        )
        is_read = self.mention.access.use in (Use.READ, Use.UNEVALUATED)
        return bool(self.mention.stored) or not (is_read or is_load or self._counts)

    @property
    def reads(self) -> bool:
        if self.mention.stored or self.mention.access.use in (Use.WRITE, Use.UNEVALUATED):
            return False
        return not (self._counts or self.does(_SETS_OR_CLEARS))

    @property
    def is_freed(self) -> bool:
        call = self.mention.call
        is_whole = call is not None and self.mention.access.span in call.spans
        return bool(call and is_whole and primitives.FREES.fullmatch(call.name))

    @cached_property
    def _value(self) -> tuple[int, int]:
        """The first and last token of the expression that only yields the field's value."""
        text, first, last = self._text, self.mention.first, self.mention.last
        while True:
            call = text.enclosing_call(first)
            name = text.words[call] if call else ""
            is_whole = text.word(first - 1) in ("(", ",", "&") and text.word(last + 1) in (")", ",")
            if (
                call
                and is_whole
                and (primitives.LOADS.fullmatch(name) or _YIELDS_ITS_VALUE.fullmatch(name))
            ):
                first, last = call, text.partner[call + 1]
            elif text.word(last + 1) == "&" and text.word(last + 2).isupper():
                last = text.partner.get(last + 3, 0) if text.word(last + 3) == "(" else last + 2
            elif text.partner.get(first - 1) == last + 1 and not is_name(text.word(first - 2)):
                first, last = first - 1, last + 1
            else:
                return first, last

    @cached_property
    def when_zero(self) -> bool | None:
        """For a test of whether it is set: which way zero moves the whole condition."""
        text, (first, last) = self._text, self._value
        before, after = text.word(first - 1), text.word(last + 1)
        is_operand = before in ("&&", "||", "!") or after in ("&&", "||", "?")
        is_condition = text.word(first - 2) in ("if", "while") and (before, after) == ("(", ")")
        if after in ("==", "!=", ">") and text.word(last + 2) in ZERO:
            result = after == "=="
        elif before == "(" and text.word(first - 2) == "IS_ERR_OR_NULL":
            result = True
        elif (is_operand or is_condition) and after in (")", ";", ",", "&&", "||", "?"):
            if before not in ("(", ",", "=", "return", "&&", "||", "!"):
                return None
            result = False
        else:
            return None
        at = first
        while text.word(at - 1) not in (";", "{", "}", "if", ""):
            at -= 1
            if text.words[at] == "!":
                opener = at + 1 + is_name(text.word(at + 1))
                is_around = text.word(opener) == "(" and text.partner.get(opener, 0) > last
                result ^= is_around or set(text.words[at:first]) == {"!"}
        return result

    @property
    def is_compared_with_a_variable(self) -> bool:
        text, (first, last) = self._text, self._value
        sides = ((first - 1, first - 2), (last + 1, last + 2))
        return any(
            text.word(operator) in _COMPARISONS
            and not re.fullmatch(r"[A-Z\d]\w*", text.word(other))
            for operator, other in sides
        )

    @cached_property
    def _body(self) -> Body:
        return Body(self._text.text, self.mention.item)

    def _nodes(self, uses: list["_Use"]) -> list[Node]:
        """Where these are in this function, for the same object."""
        mention = self.mention
        own = (use.mention for use in uses if use.mention.item == mention.item)
        same = (m for m in own if (m.path, m.pointer) == (mention.path, mention.pointer))
        return [node for m in same for node in self._body.at(m.line, m.access.member)]

    def always_follows(self, uses: list["_Use"]) -> bool:
        own = self._nodes([self])
        earlier = [node for node in self._nodes(uses) if node not in own]
        return bool(own) and all(self._body.always_follows(node, earlier) for node in own)

    def is_guarded_by(self, tests: list["_Use"]) -> bool:
        """Whether it runs only where a test has found the field set."""
        body, own = self._body, self._nodes([self])
        for test in tests:
            for check in self._nodes([test]):
                if check in own and test.mention.first < self.mention.first:
                    return True
                unset = body.next[check][not test.when_zero] if check.is_check else None
                reached = {unset, *body.after(unset, [check])} if unset else set(own)
                if own and all(n not in reached and body.always_follows(n, [check]) for n in own):
                    return True
        return False

    def turns_away(self, *, is_set: bool) -> bool:
        """Whether a test, given the initial value, leads to a failure or past the old code."""
        body, taken = self._body, bool(self.when_zero) != is_set
        checks = [node for node in self._nodes([self]) if node.is_check]
        if not checks:
            return not self._only_guards_a_use
        for check in checks:
            own, other = (body.next[check][not way] for way in (taken, not taken))
            inside = [node for node in body.nodes if node.parent is check]
            leaves = bool(inside) and inside[-1].is_exit
            code = " ".join(token for node in inside for token in node.tokens)
            if taken and leaves and _FAILURE.search(code):
                return True
            if not taken and leaves and self._old.isdisjoint(n for n in inside if not n.is_exit):
                continue
            reached = [{node, *body.after(node, [check])} for node in (own, other)]
            if any(
                n.form is Shape.SIMPLE and not n.is_exit
                for n in (reached[1] - reached[0]) & self._old
            ):
                return True
        return False

    @property
    def _only_guards_a_use(self) -> bool:
        """As in `p ? p->n : 0`. What becomes of any other result is not followed."""
        member = self.mention.access.member
        return any(node.tokens.count(member) > 1 for node in self._nodes([self]))

    @property
    def replaces_a_zero(self) -> bool:
        """Whether, with zero for the field, its statement is the one that the fix replaces."""
        own = self._nodes([self])
        if len(own) != 1:
            return False
        read = " ".join(self._text.words[self.mention.first : self.mention.last + 1])
        with_zero = f" {' '.join(own[0].tokens)} ".replace(f" {read} ", " 0 ").split()
        at = list(self._body.nodes).index(own[0])
        return any(
            _gist(node.tokens) == _gist(with_zero)
            and [a.key for a in node.ancestors] == [a.key for a in own[0].ancestors]
            for tag, first, stop, start, end in self._comparison.get_opcodes()
            if tag == "replace" and start <= at < end
            for node in self._before[first:stop]
        )

    @cached_property
    def _before(self) -> Sequence[Node]:
        """The statements of the target's function."""
        path = self.mention.path
        original = function_in(self._candidate.originals(path), self.mention.function)
        if original is None or self.mention.item.kind is not Kind.FUNCTION:
            return []
        return Body(self._candidate.target.read(path) or "", original).nodes

    @cached_property
    def _comparison(self) -> SequenceMatcher[Hashable]:
        was, now = ([node.key for node in side] for side in (self._before, self._body.nodes))
        return SequenceMatcher(None, was, now, autojunk=False)

    @cached_property
    def _old(self) -> set[Node]:
        """The statements that the target's function has too."""
        blocks = self._comparison.get_matching_blocks()
        return {node for _, at, size in blocks for node in self._body.nodes[at : at + size]}


def _gist(tokens: Sequence[str]) -> list[str]:
    """With one spelling of zero, and without the way to a member that it assigns."""
    words = ["0" if token in ZERO else token for token in tokens]
    at = words.index("=") if "=" in words else 0
    return [".", *words[at - 1 :]] if at > 1 and words[at - 2] in ("->", ".") else words
