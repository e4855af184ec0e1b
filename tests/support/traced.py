"""C that runs twice in user space: optimised and single-stepped, and plain with each line noted.

The first says which instructions ran, and the second which lines really did.
"""

import random
import re
import subprocess
from dataclasses import dataclass

from livesmith_builder.changed_code import from_objects
from livesmith_kernel.apply import Application
from livesmith_kernel.binary.symbols import Symbols
from livesmith_kernel.c.line_numbers import line_map

# Those of the kernel's flags that shape its code.
FLAGS = (
    "-O2 -g -ffunction-sections -fdata-sections -fno-pie -fno-jump-tables -fcf-protection=none "
    "-mno-sse -mno-red-zone -fno-asynchronous-unwind-tables -fno-strict-aliasing "
    "-fno-strict-overflow -fno-delete-null-pointer-checks -falign-jumps=1 -falign-loops=1 "
    "-fconserve-stack -flive-patching=inline-clone -w"
)
PRELUDE = """\
struct thing { int len, flags, count; };
#define unlikely(x) __builtin_expect(!!(x), 0)
int get(int what);
void put(int what);
void drop(struct thing *t);
__attribute__((cold)) void warn(int what);
#define WARN_ON(x) ({ int bad = !!(x); unlikely(bad) ? warn(0) : (void)0; unlikely(bad); })
#define BUG() do { asm volatile("ud2"); asm volatile(""); __builtin_unreachable(); } while (0)
#define PUBLISH(x) do { put(x); asm volatile(""); do { } while (0); } while (0)
"""
_NOTING = """\
int ran(int line);
int held(int line, int holds);
#define if(...) if (held(__LINE__, ran(__LINE__) && (__VA_ARGS__)))
#define while(...) while (ran(__LINE__) && (__VA_ARGS__))
#define for(...) for (ran(__LINE__), __VA_ARGS__)
#define switch(...) switch (ran(__LINE__), __VA_ARGS__)
#line 1
"""
_DRIVER = r"""
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>
struct thing { int len, flags, count; };
int subject(struct thing *t, int a, int b);
static unsigned state;
static int draw(void) { state = state * 1103515245 + 12345; return (state >> 16) % 8; }
int get(int what) { int drawn = draw(); return drawn < 5 ? 0 : drawn - 4; }
void put(int what) {}
void drop(struct thing *t) {}
void warn(int what) {}
int ran(int line) { printf(" l%d", line); return 1; }
int held(int line, int holds) { if (holds) printf(" h%d", line); return holds; }
static void stepped(int number, siginfo_t *info, void *context)
{
	printf(" %lld", ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP]);
}
int main(int count, char **words)
{
	sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = stepped, .sa_flags = SA_SIGINFO}, 0);
	for (int run = 0; run < atoi(words[1]); run++) {
		state = run * 2654435761u;
		struct thing t = {draw(), draw(), draw()};
		int a = draw(), b = draw();
		if (count > 2)
			asm volatile("pushf; orq $0x100, (%%rsp); popf" ::: "memory");
		subject(&t, a, b);
		asm volatile("pushf; andq $~0x100, (%%rsp); popf" ::: "memory");
		puts("");
	}
}
"""


def tool(folder, *argv):
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def built(folder, before, after, *flags, remark=""):
    """The ChangedCode of a module that has all of the `.c` files. Both sides are texts by path."""
    fix = Application([], {path: before.get(path) for path in after}, dict(after))
    lines = line_map(fix)
    for path, text in lines.with_directives(fix).after.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    objects = [folder / f"{path[:-2]}.o" for path in after if path.endswith(".c")]
    for made in objects:
        source = made.relative_to(folder).with_suffix(".c")
        tool(folder, "gcc", *FLAGS.split(), *flags, "-I./include", "-c", source, "-o", made)
    tool(folder, "ld", "-r", "-o", "module.o", *objects)
    listing = tool(folder, "objdump", "-dz", "--no-show-raw-insn", "module.o")
    module = (folder / "module.o").read_bytes()
    changed, said = from_objects([(o, o) for o in objects], module, listing, fix, lines)
    assert remark in said and bool(remark) == bool(said)
    return changed


@dataclass
class Run:
    instructions: set  # (section, offset)
    lines: set
    held: set

    def saw(self, code):
        """As the verifier decides."""
        return self._any(code.instructions) and self._any(
            code.statement_starts or code.instructions
        )

    def _any(self, spans):
        places = ((span.section, at) for span in spans for at in range(span.start, span.end))
        return not self.instructions.isdisjoint(places)


def runs(folder, source, count):
    """Of `subject` in the folder's module, which was built of this source alone."""
    (folder / "driver.c").write_text(_DRIVER)
    (folder / "noting.c").write_text(_NOTING + "\n".join(map(_noted, source.split("\n"))))
    if not (folder / "driver.o").exists():
        tool(folder, "gcc", "-O1", "-mno-red-zone", "-c", "driver.c")
    tool(folder, "gcc", "-w", "-fwrapv", "-o", "noting", "noting.c", "driver.o")
    tool(folder, "gcc", "-no-pie", "-o", "stepping", "module.o", "driver.o")
    linked = Symbols((folder / "stepping").read_bytes()).by_name
    places = {
        linked[function.name].start + offset: (function.section, function.start + offset)
        for function in Symbols((folder / "module.o").read_bytes()).functions
        for offset in range(function.size)
    }
    stepped = tool(folder, "./stepping", str(count), "step").splitlines()
    noted = tool(folder, "./noting", str(count)).splitlines()
    return [
        Run(
            {places[address] for address in map(int, steps.split()) if address in places},
            *({int(word[1:]) for word in notes.split() if word[0] == kind} for kind in "lh"),
        )
        for steps, notes in zip(stepped, noted, strict=True)
    ]


def _noted(line):
    """A statement has a line to itself, and a further line of a condition is indented by spaces."""
    if re.match(r"\t+ +\S", line):
        return f"ran(__LINE__) && {line}"
    if re.match(r"\t+(int|struct) ", line):
        return f"ran(__LINE__); {line}"
    return f"{{ ran(__LINE__); {line} }}" if re.match(r"\t+[^}].*;$", line) else line


def wrong_claims(changed, seen):
    """The lines that some run would be said to have run, or to have held, and did not."""
    return [
        (what, line.line, line.text.strip())
        for line in changed.lines
        for what, code, truth in (("ran", line.code, "lines"), ("held", line.branch, "held"))
        if code and any(run.saw(code) and line.line not in getattr(run, truth) for run in seen)
    ]


def missed(changed, seen):
    """The lines that some run would be said not to have run, or not to have held, and did."""
    return [
        (what, line.line, line.text.strip())
        for line in changed.lines
        for what, code, truth in (("ran", line.code, "lines"), ("held", line.branch, "held"))
        if code and code.instructions and not code.partial
        if any(line.line in getattr(run, truth) and not run.saw(code) for run in seen)
    ]


class Program:
    """Random functions in the kernel's manner. Their error paths are alike, so gcc merges them."""

    def __init__(self, seed):
        self._random, self._helpers, self._number = random.Random(seed), [], 0
        lines = []
        for name in ("first", "second"):
            lines += self._function(f"static inline int {name}", self._random.randint(1, 3))
            self._helpers.append(name)
        self.text = PRELUDE + "\n".join(lines + self._function("int subject", 7))

    def _function(self, head, length):
        self._labels = self._random.random() < 0.6
        body = self._block(1, length, in_loop=False)
        ending = ["\treturn 0;", "undo:", "\tput(0);", "out:", "\tdrop(t);"] * self._labels
        ending = ending[self._random.random() < 0.5 :]
        start = [f"{head}(struct thing *t, int a, int b)", "{", "\tint err = 0;", "\tint i, j;"]
        return [*start, *body, *ending, "\treturn err;", "}", ""]

    def _fresh(self):
        self._number += 1
        return self._random.choice([1, 2, self._number, self._number])

    def _test(self):
        value = self._random.choice(["a", "b", "t->len", "t->count"])
        number = self._random.randint(1, 6)
        tests = [f"{value} > {number}", f"{value} == {number}", f"!{value}", f"t->flags & {number}"]
        tests += [f"get({self._fresh()})", f"unlikely({value} < {number})"]
        tests += [f"WARN_ON({value} > {number})"]
        return self._random.choice(tests + [f"{name}(t, b, a)" for name in self._helpers[:1]])

    def _condition(self, tabs):
        joint = self._random.choice([" && ", " || ", f" &&\n{tabs}    ", f" ||\n{tabs}    "])
        return joint.join(self._test() for _ in range(self._random.choice([1] * 6 + [2, 2, 2, 3])))

    def _simple(self):
        fresh = self._fresh()
        forms = [f"put({fresh});", "drop(t);", "t->count++;", f"t->len = {fresh};"]
        forms += [f"WARN_ON(b == {fresh});", f"PUBLISH({fresh});"]
        return self._random.choice([*forms, f"a = b + {fresh};", f"b = get({fresh});"])

    def _leaving(self, in_loop):
        error = self._random.choice([-22, -22, -12])
        forms = [[f"return {error};"], [f"return {error};"], ["return 0;"]]
        forms += [[f"err = {error};", "goto out;"], ["goto undo;"]] * 2 * self._labels
        forms += [["break;"], ["continue;"]] * 2 * in_loop
        before = [[], [], [], [f"warn({self._fresh()});"], [self._simple()]]
        return self._random.choice(before) + self._random.choice(forms)

    def _block(self, depth, length, in_loop):
        tabs, lines, pick = "\t" * depth, [], self._random
        for _ in range(length):
            kind = pick.choice("sssccccrbbelwx" if depth < 3 else "sssc")

            def inner(loop=in_loop):
                return self._block(depth + 1, pick.randint(1, 2), loop)

            if kind == "s":
                lines.append(tabs + self._simple())
            elif kind == "x":
                lines += [tabs + "if (get(1) > 7) {", f"{tabs}\tBUG();", tabs + "}"]  # never holds
            elif kind in "cr":
                test = self._condition(tabs)
                if kind == "r":
                    called = pick.choice(["get(0)", *(f"{h}(t, a, b)" for h in self._helpers)])
                    lines, test = [*lines, f"{tabs}err = {called};"], "err"
                leaving = [f"{tabs}\t{line}" for line in self._leaving(in_loop)]
                lines += [f"{tabs}if ({test}) {{", *leaving, f"{tabs}}}"]
            elif kind in "be":
                lines += [f"{tabs}if ({self._condition(tabs)}) {{", *inner()]
                if kind == "e":
                    other = pick.choice(["", f"if ({self._test()}) "])
                    lines += [f"{tabs}}} else {other}{{", *inner()]
                lines.append(f"{tabs}}}")
            elif kind == "l":
                at = "ij"[depth - 1]
                lines += [f"{tabs}for ({at} = 0; {at} < t->flags; {at}++) {{", *inner(True)]
                lines.append(f"{tabs}}}")
            else:
                lines.append(f"{tabs}switch (a) {{")
                for label in ("case 1:", "case 4:", "default:"):
                    lines += [tabs + label, *inner(), *[f"{tabs}\tbreak;"] * (pick.random() < 0.8)]
                lines.append(f"{tabs}}}")
        return lines
