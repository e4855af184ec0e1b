"""Copies that are faithful token for token and still wrong, each beside its harmless double."""

import pytest

from livesmith_kernel.c.refusal import Refused
from livesmith_patcher.propose.context import NotApplicable
from livesmith_patcher.round import carry_out
from tests.support.hazards import before, behind
from tests.support.workarounds import (
    CORE,
    DRIVER,
    FIXES,
    HEADER,
    LIB,
    OTHER,
    checking,
    function,
    task_for,
)

CONFINE, FROM_LIB, EXPORT = "confine_header", "copy_lib_function", "localise_export"
KEEP = "keep_static_local"
LIB_HEADER, OWN, COMMON = "lib/scale.h", "net/own.h", "net/common.h"
USES_OWN = '#include "own.h"\n'


def from_lib(body, above="", more=None):
    """A check is added to a function of lib/, which has one caller."""
    more = more or {}
    texts = {
        LIB: above + function("int trim(struct d *d)", body) + more.get(LIB, ""),
        DRIVER: more.get(DRIVER, "") + function("int knob_trim(struct d *d)", "return trim(d);"),
    }
    return FROM_LIB, [checking(LIB, "trim(struct d *d)")], more | texts


def from_header(body, above="", more=None):
    more = more or {}
    texts = {
        HEADER: above + function("static inline int trim(struct d *d)", body),
        DRIVER: more.get(DRIVER, "") + function("int knob_trim(struct d *d)", "return trim(d);"),
    }
    return CONFINE, [checking(HEADER, "trim(struct d *d)")], more | texts


def adding(text, body="d->n = 1;\n\treturn d->n;"):
    strategy, _, more = from_lib(body)
    return strategy, [behind(LIB, "trim(struct d *d)\n{\n", f"\t{text}\n")], more


def masking(macros, use, more=None):
    """A macro is changed, and has a user that spells its name and perhaps one that does not."""
    texts = {
        HEADER: f"#define CTRL_MODE_MASK 7\n{macros}",
        CORE: function("int mode(int n)", "return n & CTRL_MODE_MASK;"),
        DRIVER: USES_OWN + function("int knob_mode(int n)", f"return {use};"),
        OWN: "",
    }
    return CONFINE, [(HEADER, "MASK 7", "MASK 3")], texts | (more or {})


def wrapping(user):
    """A module exports a new helper, which a new inline function calls."""
    helper = function("int lever_new(void)", "return 1;") + "EXPORT_SYMBOL(lever_new);\n"
    wrapper = "int lever_new(void);\n" + function("static inline int wrap(void)", "lever_new();")
    fix = [
        behind(OTHER, "}\n", helper),
        before(HEADER, "int dial_wait", wrapper),
        (user, "return n;" if user == OTHER else "return 0;", "return wrap();"),
    ]
    return EXPORT, fix, {OTHER: "#include <linux/dial.h>\n"}


def moving(body):
    """An exported function moves to another file, and its caller stays as it is."""
    export = "EXPORT_SYMBOL(clamp_it);\n"
    was = function("int clamp_it(int n)", "return n;") + export
    now = function("int clamp_it(int n)", body) + export
    fix = [(OTHER, was, ""), behind(CORE, "dial_fits(3);\n}\n", now)]
    return EXPORT, fix, {OTHER: was + function("int lever(int n)", "return clamp_it(n);")}


def lending(body):
    fix = [
        (CORE, "static int ready", "int ready"),
        behind(CORE, "/* end */\n}\n", "EXPORT_SYMBOL(ready);\n"),
        (DRIVER, "knob->n);", "ready(knob));"),
    ]
    texts = function("static int ready(struct d *d)", f"{body} /* end */")
    return EXPORT, fix, {CORE: texts + function("void arm(struct d *d)", "d->call = ready;")}


def sharing(include):
    """A header's inline function uses a macro that each of its includers supplies."""
    more = {
        HEADER: "#define BASE 16\n",
        OWN: "#define BASE 64\n",
        COMMON: function("static inline int at(int n)", "return BASE + n;"),
        DRIVER: '#include "common.h"\n' + function("int knob_at(void)", "return at(1);"),
        OTHER: f'{include}#include "common.h"\n' + function("int lever_at(void)", "return at(2);"),
    }
    return CONFINE, [(HEADER, "BASE 16", "BASE 32")], more


def counting(path, declaration):
    helper = function("static void count(void)", f"{declaration};\n\n\tuse(&turns);")
    anchor = "int dial_turn" if path == CORE else "int lever_pull"
    return KEEP, [*FIXES[KEEP], before(path, anchor, helper)], {}


NONE = "static const int none[] = { 0 };\n"
SETS_NONE = {LIB: function("void reset(struct d *d)", "d->p = none;")}
FIELD = "#define FIELD(n, reg, field) ((n) & reg##_##field##_MASK)\n"
BELOW = "#define BELOW(n) ((n) < LIMIT)\n"
DEFAULT = "#ifndef LIMIT\n#define LIMIT 8\n#endif\n"
REDEFINED = "#undef LIMIT\n#define LIMIT 99\n"

REFUSED = {
    "an alias keeps the old function": (
        from_lib("return 0;", more={LIB: "int trim_base(struct d *d) __alias(trim);\n"}),
        "would go on using the old trim",
    ),
    "a macro that reads as a prototype takes its address": (
        from_lib("return 0;", more={LIB: "static __read_mostly DECLARE_WORK(work, trim);\n"}),
        "would go on using the old trim",
    ),
    "the name is pasted from two arguments": (
        masking(FIELD, "FIELD(n, CTRL, MODE)"),
        "paste the name CTRL_MODE_MASK",
    ),
    "it is pasted through a macro of another file": (
        masking(
            "#define MASK(x) x##_MASK\n",
            "n & CTRL(MODE)",
            {OWN: "#define CTRL(field) MASK(CTRL_##field)\n"},
        ),
        "paste the name CTRL_MODE_MASK",
    ),
    "a file has the macro from another header": (sharing(USES_OWN), "does not include"),
    "a sentinel is compared with its copy": (
        from_lib("if (d->p != none)\n\t\tkfree(d->p);\n\treturn 0;", NONE, SETS_NONE),
        "compares the address of none",
    ),
    "a function compares a pointer with itself": (
        lending("return d->call == ready;"),
        "takes the address of a copy",
    ),
    "a macro holds a static variable": (
        from_lib("return NEXT();", "#define NEXT() ({ static int last; ++last; })\n"),
        "has a static variable",
    ),
    "a macro seeds a secret once": (
        from_lib(
            "SEED(d);\n\treturn 0;",
            more={LIB_HEADER: "#define SEED(d) net_get_random_once(&(d)->key, 4)\n"},
        ),
        "has a static variable",
    ),
    "the new file has a static namesake of a callee": (
        from_lib(
            "return rounded(d->n);",
            more={DRIVER: function("static int rounded(int n)", "return 0;")},
        ),
        "rounded would mean something else",
    ),
    "an inline function calls into a module that may be absent": (
        wrapping(DRIVER),
        "knob can be loaded without",
    ),
    "a function is fixed as it moves": (moving("return n & 7;"), "old clamp_it"),
    "a static local moves to a helper": (counting(CORE, "static int turns"), "would be lost"),
    "a static local moves to another file": (counting(OTHER, "static int turns"), "would be lost"),
}

DOUBTED = {
    "a sentinel is compared by way of a variable": (
        from_lib("const int *p = none;\n\n\treturn same(d->p, p);", NONE, SETS_NONE),
        "has two addresses",
    ),
    "the new file redefines what a macro expands to": (
        from_header("return BELOW(d->n);", f"#define LIMIT 8\n{BELOW}", {DRIVER: REDEFINED}),
        "LIMIT may mean something else",
    ),
    "a later header redefines a macro": (
        from_header("return LIMIT;", "#define LIMIT 8\n", {DRIVER: USES_OWN, OWN: REDEFINED}),
        "LIMIT may mean something else",
    ),
    "a later header wraps a function": (
        from_header(
            "return scale(d->n);",
            more={DRIVER: USES_OWN, OWN: "#define scale(n) knob_scale(n)\n"},
        ),
        "scale may mean something else",
    ),
    "a function of the new file redefines a macro": (
        from_header(
            "return LIMIT;",
            "#define LIMIT 8\n",
            {DRIVER: function("void f(void)", f"\n{REDEFINED}")},
        ),
        "LIMIT may mean something else",
    ),
    "a macro from lib/ expands to a name that the new file redefines": (
        from_lib("return BELOW(d->n);", BELOW, {HEADER: "#define LIMIT 8\n", DRIVER: REDEFINED}),
        "LIMIT may mean something else",
    ),
    "the file in lib/ overrides a header's default": (
        from_lib("return BELOW(d->n);", REDEFINED, {LIB_HEADER: DEFAULT + BELOW}),
        "LIMIT may mean something else",
    ),
    "a default is taken out of its #ifndef": (
        from_lib("return LIMIT;", DEFAULT, {LIB_HEADER: "#define LIMIT 64\n"}),
        "stands under `#ifndef LIMIT`",
    ),
    "a generic helper is taken out of its #ifndef": (
        from_lib(
            "return fold(d->n);",
            "#ifndef HAVE_FOLD\n" + function("static int fold(int n)", "return n;") + "#endif\n",
        ),
        "stands under `#ifndef HAVE_FOLD`",
    ),
    **{
        f"what looks like a check is none: {name}": (case, "does more than add a check")
        for name, case in {
            "it assigns": adding("if ((d->n += 4) > 8)\n\t\treturn -EINVAL;"),
            "it counts": adding("if (d->depth++ > 8)\n\t\treturn -ELOOP;"),
            "it sets a flag": adding("if (test_and_set_bit(0, &d->flags))\n\t\treturn -EBUSY;"),
            "it writes a sum": adding("if (check_add_overflow(1, 2, &d->n))\n\t\treturn -E2BIG;"),
            "it calls what may act": adding("if (!advance(d))\n\t\treturn -EBUSY;"),
            "it calls through a member": adding("if (!d->is_ready(d))\n\t\treturn -EBUSY;"),
            "it calls through a pointer": adding("if (!(*d->ask)(d))\n\t\treturn -EBUSY;"),
            "its local counts": adding("int was = d->depth++;"),
            "it governs a store": adding("if (d->ready)"),
            "it adds braces": (
                FROM_LIB,
                [(LIB, "a();\n\tb();", "{ a();\n\tb(); }")],
                from_lib("if (d->n)\n\t\ta();\n\tb();\n\treturn 0;")[2],
            ),
        }.items()
    },
}

SOUND = {
    "a parameter has the function's name": from_lib(
        "return 0;", more={HEADER: "int cut(int n, int trim);\n"}
    ),
    "another name is pasted": masking(FIELD, "FIELD(n, MODE, CTRL)"),
    "each file has the macro from that header": sharing("#include <linux/dial.h>\n"),
    "a table is only read": from_lib("return none[0] == ARRAY_SIZE(none);", NONE, SETS_NONE),
    "no other function takes a table's address": from_lib("return memcmp(d, none, 4);", NONE),
    "a helper is only called": lending("return d->n;"),
    "a local has its function's name": from_lib("int trim = d->n;\n\n\treturn trim;"),
    "a macro holds a constant": from_lib(
        "return ONE();", "#define ONE() ({ static const int one = 1; one; })\n"
    ),
    "a static variable stays in the function that had it": masking(
        "", "NEXT()", {OWN: "#define NEXT() ({ static int last; ++last & CTRL_MODE_MASK; })\n"}
    ),
    "a macro warns once": from_lib(
        "return OOPS(d);", more={LIB_HEADER: "#define OOPS(d) DO_ONCE_LITE(warn, d)\n"}
    ),
    "the new file has a namesake of a local": from_lib(
        "int i, flags;\n\n\treturn flags;", more={DRIVER: "static int flags;\n"}
    ),
    "the new file has its own pr_fmt": from_header(
        'return pr_err("x");',
        "#define pr_fmt(f) f\n#define pr_err(f) printk(pr_fmt(f))\n",
        {DRIVER: '#undef pr_fmt\n#define pr_fmt(f) "knob" f\n'},
    ),
    "a header relies on its includer's macro": from_header(
        "return LIMIT;", more={DRIVER: USES_OWN, OWN: "#define LIMIT 99\n"}
    ),
    "a macro stands under an include guard": (
        CONFINE,
        [(OWN, "LIMIT 8", "LIMIT 4")],
        {
            OWN: "#ifndef OWN_H\n#define OWN_H\n#ifndef __ASSEMBLY__\n#define LIMIT 8\n"
            "#endif\n#endif\n",
            DRIVER: USES_OWN + function("int f(void)", "return LIMIT;"),
        },
    ),
    "a module calls its own helper through an inline function": wrapping(OTHER),
    "a function only moves": moving("return n;"),
    "a helper has an unrelated constant": counting(CORE, "static const int turns"),
    "a check asks a question": adding("if (unlikely(!d || is_dead(&d->n)))\n\t\treturn -EINVAL;"),
    "a check has its own sum": adding(
        "int sum;\n\n\tif (check_add_overflow(d->n, 2, &sum))\n\t\treturn -E2BIG;"
    ),
    "a check ends as the next one does": adding(
        "if (d->a)\n\t\treturn -EINVAL;", "if (d->b)\n\t\treturn -EINVAL;\n\treturn 0;"
    ),
    "a check has a local": adding("int n = d->n;\n\n\tif (n >= 8)\n\t\treturn -EINVAL;"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_certainly_wrong_is_refused(tmp_path, name):
    case, reason = REFUSED[name]
    with pytest.raises(Refused, match=reason) as refusal:
        carry_out(task_for(tmp_path, *case))
    assert not isinstance(refusal.value, NotApplicable)


@pytest.mark.parametrize("name", DOUBTED)
def test_what_may_be_wrong_is_said_for_review(tmp_path, name):
    case, doubt = DOUBTED[name]
    review = carry_out(task_for(tmp_path, *case)).record.review
    assert any(doubt in sentence for sentence in review), review


@pytest.mark.parametrize("name", SOUND)
def test_a_harmless_double_passes_with_no_doubt(tmp_path, name):
    assert not carry_out(task_for(tmp_path, *SOUND[name])).record.review
