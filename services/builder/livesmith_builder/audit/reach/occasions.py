"""When the kernel calls a function, by the slot or the call that it is given to."""

import re
from dataclasses import dataclass
from enum import IntEnum


class Often(IntEnum):
    """From least often to most."""

    AT_BOOT = 0
    FOR_THE_HOST = 1  # again only for a new part of the host, and the present parts are many
    FOR_AN_OBJECT = 2
    ANY_TIME = 3


@dataclass(frozen=True)
class Occasion:
    often: Often
    # As in "it runs only when ...", and "the fix does not reach ...".
    when: str = ""
    unfixed: str = ""


BOOT = Occasion(Often.AT_BOOT, "the kernel boots or its module is loaded", "what it set up then")
DEVICE = Occasion(
    Often.FOR_THE_HOST,
    "a device or CPU is set up or resumed",
    "the devices and CPUs that are online",
)
NAMESPACE = Occasion(
    Often.FOR_THE_HOST, "a network namespace is made", "the namespaces that exist, the first too"
)
FIRST_USE = Occasion(
    Often.FOR_THE_HOST, "a global variable says that it has not run yet", "a host on which it has"
)
THREAD_START = Occasion(Often.FOR_THE_HOST, "a kernel thread starts", "the threads that run")
OBJECT = Occasion(Often.FOR_AN_OBJECT, "an object is made", "the objects that exist")
ANY_TIME = Occasion(Often.ANY_TIME)

_DEVICE_SLOT = re.compile(
    r"(\w+_)?(probe(_new)?|resume\w*|thaw\w*|restore(_early|_noirq)?|online|starting|hotplug\w*)"
    r"|c_\w+|cpu_(up|prepare)|play_dead|startup(\.\w+)?|single|multi|add_dev|\w*percpu\w*init|unpark"
)
_FOR_HOTPLUG = re.compile(r"hibernat|restore_processor|hotplug|bringup|rescan|^online_|_online$")
_CONSTRUCTOR_SLOT = re.compile(
    r"(\w+_)?(init|setup|create|alloc|open|newlink|ctr|attach|checkentry|mount|get_tree|fill_super)"
    r"(_\w+)?"
)
_THREAD_SLOT = re.compile(r"threadfn|svo?_(threadfn|function)")
_STARTS_A_THREAD = re.compile(
    r"_*(kthread_(create|run)\w*|(kernel|user_mode|create_io)_thread"
    r"|svc_create\w*|vhost_task_create|\w*torture_create_kthread)"
)
_TAKERS = (
    (BOOT, r"module_init|\w*_initcall\w*|__setup\w*|early_param|core_param\w*"),
    (DEVICE, r"_*cpuhp_\w+|\w*_PM_OPS|\w*_PM_OPS_\w+|DECLARE_PCI_FIXUP_\w+"),
    (FIRST_USE, r"DO_ONCE\w*"),
    (OBJECT, r"_*(kmem_cache_create\w*|alloc_netdev\w*|get_tree_\w+|mount_[bn]\w+)"),
    # These keep it, to call it whenever something happens.
    (ANY_TIME, r"\w*(register|request|timer|notif|softirq|tasklet|napi|irq|_add|set)\w*"),
    (
        ANY_TIME,
        r"\w*(create|alloc|init|subscribe|install|listen|handler|call_s?rcu|update|hook)\w*",
    ),
    (ANY_TIME, r"[A-Z_][A-Z_0-9]+|module_(exit|param\w*)|__exitcall"),
)


def making(struct: str) -> Occasion:
    return Occasion(Often.FOR_AN_OBJECT, f"a {struct} is made", "the ones that exist")


def of_function(name: str) -> Occasion:
    """Some can be asked for at any time, and still only set a part of the host up again."""
    return DEVICE if _FOR_HOTPLUG.search(name) else ANY_TIME


def of_slot(slot: str, table_type: tuple[str, ...] = ()) -> Occasion:
    """For a member of a struct of operations."""
    if "pernet_operations" in table_type and slot == "init":
        return NAMESPACE
    if _DEVICE_SLOT.fullmatch(slot) or ("smp_hotplug_thread" in table_type and slot == "setup"):
        return DEVICE
    return OBJECT if _CONSTRUCTOR_SLOT.fullmatch(slot) else ANY_TIME


def of_taker(taker: str) -> Occasion | None:
    """For a function or macro that it is given to. Any other is taken to call it at once."""
    if starts_a_thread(taker):
        return ANY_TIME
    return next((occasion for occasion, names in _TAKERS if re.fullmatch(names, taker)), None)


def starts_a_thread(taker_or_slot: str) -> bool:
    return bool(_STARTS_A_THREAD.fullmatch(taker_or_slot) or _THREAD_SLOT.fullmatch(taker_or_slot))
