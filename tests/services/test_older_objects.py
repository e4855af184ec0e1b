"""A new field is refused where new code would misread an object that predates the patch."""

import pytest

from livesmith_kernel.c.refusal import Refused
from tests.support.miniature import restructured

THING = """\
typedef struct refcount_struct {{ int refs; }} refcount_t;
struct table {{ int *rows; }};
void table_init(struct table *), refcount_inc(refcount_t *), put(void *);

struct thing {{
	long id;
+	{field};
}};

void thing_open(struct thing *t, long n)
{{
	might_sleep();
+	{setting}
}}

int thing_use(struct thing *t, long n)
{{
	might_sleep();
{use}
	put(t);
	return 0;
}}

void thing_free(struct thing *t)
{{
	kfree(t);
}}
"""
POINTER = "struct thing *f", "t->f = (void *)n;"
LIMIT, FLAG, COUNT = (
    ("long f", "t->f = n;"),
    ("bool f", "if (n) t->f = true;"),
    ("int f", "t->f++;"),
)
REFUSED = {
    "a pointer that is followed": (*POINTER, "+n = t->f->id;", "NULL pointer"),
    "a pointer that is put": (*POINTER, "+put(t->f);", "NULL pointer"),
    "a pointer that is followed past its test": (
        *POINTER,
        "+if (t->f)\n+n++;\n+n = t->f->id;",
        "NULL pointer",
    ),
    "a pointer whose absence is an error": (*POINTER, "+if (!t->f)\n+return -ENOMEM;", "refuse it"),
    "a limit": (*LIMIT, "+if (n > t->f)\n+return -ENOMEM;", "rely on it"),
    "a size": (*LIMIT, "+memcpy(t, t, t->f);", "rely on it"),
    "a flag that lets in": (*FLAG, "+if (unlikely(!t->f))\n+return 0;", "refuse it"),
    "a flag before the old clean-up": (*FLAG, "+if (t->f)", "skip its old work"),
    "a flag among other conditions": (*FLAG, "+if (!(n && t->f))\n+return 0;", "refuse it"),
    "a count that is lowered": (*COUNT, "+t->f--;", "never counted"),
    "a count that is compared": (*COUNT, "+if (t->f == n)\n+return 1;", "compares that count"),
    "a reference count": ("refcount_t f", "refcount_inc(&t->f);", "", "free too early"),
    "a list that nothing sets up": (
        "struct list_head f",
        "list_add(&t->f, 0);",
        "",
        "makes a valid",
    ),
    "a table that allocates": ("struct table f", "table_init(&t->f);", "", "makes a valid"),
}
SOUND = {
    "a pointer that is tested": (*POINTER, "+if (t->f)\n+put(t->f);"),
    "a pointer that is tested in the same condition": (*POINTER, "+if (t->f && t->f->id)\n+n++;"),
    "a pointer that is freed": (*POINTER, "+kfree(t->f);"),
    "a limit that zero turns off": (*LIMIT, "+if (t->f && n > t->f)\n+return -ENOMEM;"),
    "a value that is set first": (*LIMIT, "+t->f = 2 * n;\n+n = t->f;"),
    "a flag that keeps out": (*FLAG, "+if (t->f)\n+return -ENOMEM;"),
    "a count with a fixed limit": (*COUNT, "+if (t->f > 9)\n+return -ENOMEM;"),
    "a list that is set up": (
        "struct list_head f",
        "INIT_LIST_HEAD(&t->f);",
        "+list_add(&t->f, 0);",
    ),
}


def rewritten(folder, field, setting, use):
    return restructured(folder, THING.format(field=field, setting=setting, use=use))


@pytest.mark.parametrize("case", REFUSED)
def test_a_misread_field_is_refused(tmp_path, case):
    *fix, harm = REFUSED[case]
    with pytest.raises(Refused, match=f"predates the patch, the new f would start as zero.*{harm}"):
        rewritten(tmp_path, *fix)


@pytest.mark.parametrize("case", SOUND)
def test_a_field_whose_initial_value_does_what_old_code_did_is_kept(tmp_path, case):
    assert (
        "include/linux/livesmith_shadow_thing_f.h" in rewritten(tmp_path, *SOUND[case]).tree.changed
    )
