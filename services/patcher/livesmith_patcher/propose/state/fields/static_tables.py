"""A new member that only static tables set, as of operations, is kept beside each table."""

from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form, Use
from livesmith_patcher.propose.state.fields.accessors import Accessors
from livesmith_patcher.propose.state.fields.added_fields import AddedFields, Field, Mention
from livesmith_runtime.text import first_few

_HEADER = """\
{forward}struct {name} {{
	{declaration}
}};
{externs}
static inline const struct {name} *{name}(const {type} *obj)
{{
	static const struct {name} zero;

{lookups}	return &zero;
}}
"""


def is_in_initialisers(field: Field) -> bool:
    return any(mention.access.form is Form.DESIGNATOR for mention in field.mentions)


def keep_beside(accessors: Accessors, added: AddedFields) -> None:
    candidate, name, [field] = accessors.candidate, added.identifier("table"), added.fields
    tables, externs, lookups = [], "", ""
    for mention in field.mentions:
        if mention.access.base and mention.access.use in (Use.READ, Use.UNEVALUATED):
            accessors.redirect(mention, name, name)
        elif _is_entry(mention) and mention.function not in tables:
            tables.append(mention.function)
            own = f"{name}_{mention.function}"
            _move_out(accessors, added, mention, own)
            externs += f"extern const {added.type} *{own}_key;\nextern const struct {name} {own};\n"
            lookups += f"\tif (obj && obj == {own}_key)\n\t\treturn &{own};\n"
        else:
            raise Refused(
                f"An initialiser sets the new {field.name} of {added.type}, so only tables with "
                f"names of their own can have it, and {mention.quote} sets it in another way."
            )
    words = {"name": name, "type": added.type, "externs": externs, "lookups": lookups}
    body = _HEADER.format(forward=added.forward, declaration=field.declaration, **words)
    accessors.header(name, f"What the fix adds to each static {added.type}.", body)
    candidate.note_edit(added.path, None, f"Keep {field.name} beside each static {added.type}.")
    candidate.review.append(
        f"{field.name} is known by the address of {first_few(tables, 8)}. Any other {added.type}, "
        "even a copy of that or one in a module from outside the tree, reads as zero."
    )


def _is_entry(mention: Mention) -> bool:
    """Whether it is a designator of a variable's own, and not of one of its parts."""
    text, item = mention.text, mention.item
    above = text.words[text.tokens_of(item).start : mention.first]
    is_own = above.count("{") == above.count("}") + 1 and above[-1] in ("{", ",")
    return item.kind is Kind.VARIABLE and is_own and text.word(mention.last + 1) == "="


def _move_out(accessors: Accessors, added: AddedFields, mention: Mention, own: str) -> None:
    text, path, name = mention.text, mention.path, added.identifier("table")
    last = text.expression_end(mention.first)
    entry = text.text[slice(*text.span(mention.first, last))]
    accessors.editor(path).splice(text.span(mention.first, last + (text.word(last + 1) == ",")), "")
    accessors.append(
        path,
        f"/* What the fix adds to {mention.function}. The key is its address while valid. */\n"
        f"const {added.type} *{own}_key;\nconst struct {name} {own} = {{\n\t{entry},\n}};\n",
        name,
    )
    setting, undo = f"{own}_key = &{mention.function};", f"{own}_key = NULL;"
    accessors.step(path, "pre_patch", setting, f"key_{mention.function}", undo)
