"""Fixes that apply and are written for another API. They are to a small file of the kernel."""

from tests.support.rewrites import Case
from tests.support.toy import edit

FILE = "net/ipv4/netlink.c"
FIRST = "\t*ip_proto = nla_get_u8(attr);\n"
LAST_INCLUDE = "#include <net/ip.h>\n"


def checking(condition, above="", below=""):
    check = f"{above}\tif ({condition})\n\t\treturn -EINVAL;\n{below}"
    return lambda target: edit(target, FILE, FIRST, check + FIRST)


def with_a_newer_header(target):
    text = target.read(FILE)
    old = text[text.index(LAST_INCLUDE) : text.index(FIRST)]
    new = old.replace(LAST_INCLUDE, f"{LAST_INCLUDE}#include <linux/unaligned.h>\n")
    check = "nla_len(attr) == 2 && gcd(get_unaligned_be16(nla_data(attr)), 6) == 6"
    return edit(target, FILE, old, f"{new}\tif ({check})\n\t\treturn -EINVAL;\n")


CASES = [
    Case(
        "dropped_extack",
        checking("!nla_ok(attr, nla_total_size(sizeof(u8)), extack)"),
        "api_mismatch",
        ("adapt_api",),
        "+\tif (!nla_ok(attr, nla_total_size(sizeof(u8))))\n",
    ),
    Case(
        "swapped_arguments",
        checking("!nla_ok(nla_total_size(sizeof(u8)), attr)"),
        "type_mismatch",
        ("adapt_api",),
        "nla_ok(attr, nla_total_size(sizeof(u8)))",
        candidate=True,
    ),
    Case(
        "newer_helper",
        checking("mem_is_zero(nla_data(attr), nla_len(attr))"),
        "missing_api_or_include",
        ("rename_helper",),
        "!memchr_inv(nla_data(attr), 0, nla_len(attr))",
    ),
    Case(
        "newer_header",
        with_a_newer_header,
        "missing_api_or_include",
        ("add_include",),
        "+#include <asm/unaligned.h>\n+#include <linux/gcd.h>\n",
    ),
    Case(
        "renamed_option",
        checking("nla_len(attr) != 1", "#ifdef CONFIG_MITIGATION_RETPOLINE\n", "#endif\n"),
        "unknown_option",
        ("adapt_conditional",),
        "+#ifdef CONFIG_RETPOLINE\n",
    ),
    Case(
        "renamed_field",
        checking("attr->nla_length <= NLA_HDRLEN"),
        "field_mismatch",
        ("follow_field",),
        "attr->nla_len <= NLA_HDRLEN",
        candidate=True,
    ),
]
