# What each doubt asks of a reviewer. The worst topic comes first, and a doubt belongs to the first
# one that has a pattern for the whole of it.
#
#   risk      pinned, dangerous, useless or side_effect
#   ask       A question to which "yes" is the good answer
#   context   What the reader must know in order to understand the doubts
#   if_not    What then goes wrong on a host
#   doubts    Patterns. {code} stands for functions or tables, {what} for state, and {_} for anything.
#             One with `say` is reworded, and with `say: ""` the question itself says all of it.
#   origin    source or vm, for doubts that quote a mail or a workload. No pattern is tried on them.
#   apart     Doubts make one question only if they name the same code or state.
#   part_of   A doubt joins the question of one of these topics, if that names all of its code.

- id: pinned
  risk: pinned
  ask: Why can the module never be removed?
  if_not: >-
    The kernel keeps pointers into the module, so the module holds a reference to itself. It can be
    disabled, but it stays in memory until the next boot, and a function in it that the kernel still
    points to keeps running beside the old code.
  doubts:
    - {match: "The module is pinned: the kernel may keep a pointer into it, {_}", say: ""}
    - match: "{what} is inside the module and {how}. The module is pinned for that."
      say: "{what} is in the module's memory, and {how}."
    - match: "The module is pinned, as nothing takes back the address of {code}. That pointer is still followed {_}"
      say: "livesmith found no way to take back, on unloading, the pointer that involves {code}."
    - "The module is pinned, as {_}"

- id: revoked
  risk: dangerous
  origin: source
  ask: Is this patch free of the fault for which another patch of the same fix was revoked?
  if_not: Hosts get the same fault again.
  doubts:
    - "Another patch that was made from this very fix was revoked, {_}"

- id: workload
  risk: dangerous
  origin: vm
  ask: Is the fix meant to change what the workload sees?
  if_not: >-
    The module breaks something that works today, and programs on a host fail as the workload did.
    A fix may rightly refuse what was allowed, and livesmith cannot tell whether this one does.

- id: references
  risk: dangerous
  apart: true
  ask: >-
    Can you make sure that no {what} passes through {code} partly in old code and partly in new?
  if_not: >-
    Old and new code disagree about who holds the reference. One that old code never took is
    dropped by new code, which is a use after free, or one is never dropped, which is a leak. This
    can happen to any object that exists when the module is loaded, unloaded or replaced.
  doubts:
    - match: "The fix has {code} keep, and {code2} give up, a reference or count on {what}. An object that passes {_}"
      say: "With the fix, {code} takes a reference on {what}, and {code2} drops it."
    - "The fix has {code} keep, and {code2} give up, {what}. An object that passes {_}"
    - "The fix changes whether {what} owns a reference: {code} both takes {_}"

- id: locks
  risk: dangerous
  ask: Is it safe for the old and the new locking in {code} to run at the same time?
  if_not: >-
    While the module is being enabled or disabled, some tasks run old code and some new. They then
    race on the same data, or deadlock.
  doubts:
    - "{code} takes {_}, so old and new code do not exclude each other {_}"
    - "{code} no longer takes {_}. Until the transition ends, {_}"
    - "{code} takes {_} in the opposite order, {_}"
    - "{code} does without {_}, and changes what it writes. {_}"
    - "Old code does not take {what}. While the patch is being applied or removed, a task in the old {code} runs {_}"
    - "The change to {code} is about locking or a lifetime, and is in a copy."
    - "The fix gives {_} of {code} storage of their own, {_}"

- id: lock_left_out
  risk: dangerous
  ask: Do the callers of {code} hold the lock that now guards {what}?
  if_not: It races with the new code for as long as the module is loaded, and can corrupt that field.
  doubts:
    - "The fix moves {what} from under {_}, and {code} writes a field of that name {_}"

- id: dropped_safeguard
  risk: dangerous
  ask: Is the change to {code} safe while the other function still runs as old code?
  if_not: >-
    The fix moves a safeguard from one function to another. While the module is being enabled or
    disabled, and for objects from before, neither safeguard may apply, so the race or the bad input
    that it stopped gets through.
  doubts:
    - match: "{code} no longer calls {what}, and may count on what {other} gains. {_}"
      say: "{code} no longer calls {what}. It may rely on a new check in {other} instead."
    - "{code} lets through what it used to refuse, {_}"
    - "{code} does without {_}, and the fix also changes {_}"

- id: misplaced_exit
  risk: dangerous
  ask: Are locks, references and cleanup balanced on every path through {code} in this kernel?
  if_not: >-
    A lock stays held or is released twice, or an object leaks or is freed while in use. The host
    hangs or corrupts memory when that path runs.
  doubts:
    - "After {_} leaves without {_}"
    - "{_} leaves without {_}, which the exits before and after it run."
    - "{_}, and the target does not hold that there."
    - "The fix adds {_} for a reference that this function does not take, {_}"
    - "The target has {_} already, which would now run twice."

- id: sleeping
  risk: dangerous
  ask: Is {code} always allowed to sleep at the new call?
  if_not: It sleeps in atomic context or in memory reclaim, which can deadlock the host.
  doubts:
    - "{_} may sleep, and comes after {_}"
    - "{code} now allocates 24 bytes for each {_}"

- id: table
  risk: dangerous
  apart: true
  ask: >-
    Do the load callbacks write exactly the fix's values into {code}, and may those values change
    while the kernel is using them?
  if_not: >-
    A wrong value leaves the bug open or breaks the table's users. A task that reads the table twice
    may see the old value and then the new one. Whatever was accepted or set up under the old
    values is not checked again.
  context: >-
    The table's definition stays as this kernel has it, so it lacks the fix's values. Callbacks
    write them at run time.
  doubts:
    - match: "A callback writes to the kernel's {code} on loading, and one writes the same slots on unloading."
      say: "The module writes to the kernel's {code} when it is loaded, and again when it is unloaded."
    - "A callback writes to the kernel's {code} on loading, and {_}"
    - "A callback writes to {code}, and {_} has its old value compiled in.{_}"
    - "{table} may change between two reads by one task. {_}"
    - "{table} gets the fix's value only if it still has {_}"
    - "{_} seems to copy {code}. Copies made before {_}"
    - "{_} comes to point to a copy of {code}, as {_}"

- id: differs
  risk: dangerous
  part_of: [table]
  ask: Does the patch still do what the fix does in {code}?
  if_not: >-
    The patch is not the fix. At best the bug stays open, and at worst the changed code has a new bug.
  doubts:
    - "The patch lacks {_}, which the fix adds to {definition}."
    - "The patch drops {_} from {definition}, and the fix does not."
    - {match: "{definition} differs in {count} more ways: read all of it.", say: "{definition} differs from the fix in {count} more places. Read all of it."}
    - "In {definition}, the patch has {_} in place of {_}"
    - "In {definition}, {_} runs under other conditions than in the fix."
    - "In {definition}, the fix has {_}, not after it."
    - "In {definition}, the patch declares {_}"
    - "In {definition}, other braces end the scope {_}"
    - "For {_} in {definition}, the fix has {_}, and the patch has {_}"
    - "The patch has {quote} in {definition}, where the fix does not."
    - "The patch has {quote} in place of {quote2}."
    - "The patch adds {handwritten} to {definition}, and the fix does not."
    - "The patch {word} {definition}, and the fix does not."
    - "The patch {word} {definition}, which the fix has."
    - "The patch does not add and remove the same lines of {_}"
    - "The fix changes {_}, which the target does not have."
    - "The checker cannot {_}"
    - "The patch that was given on the retry does not apply as it stands, {_}"
    - "{definition} is nested too deeply for the checker."
    - "There are {count} more: read the whole patch."
    - {match: "The fix was restructured for a running kernel. Judge whether that means the same.", say: "The fix was changed so that it can be loaded into a running kernel."}

- id: names
  risk: dangerous
  ask: Does each name that the patch uses in place of the fix's mean the same in this kernel?
  if_not: >-
    The patch reads, writes or calls the wrong thing. The bug stays open, and other data may be
    damaged.
  doubts:
    - match: "The patch writes {upstream} as {own}. Nothing proves them the same."
      say: "Where the fix has {upstream}, the patch has {own}. That is a guess."
    - "The patch tests {_} for the fix's {_}. Nothing proves them the same."
    - "The fix is written for {_}, and the target has {_}"
    - "The fix declares {_} of its own."
    - "The fix tests {_} unsigned."
    - "The fix's new {_} hides the one that {_}"
    - "The fix sets {_}, and nothing there reads {_}"
    - "{_}, and the target's function gives another kind of result: {_}"
    - "The fix {_}, which the target has otherwise."
    - "gcc warns about the new line {_}"
    - "{_} may mean something else in {_} than in the original, {_}"

- id: place
  risk: dangerous
  ask: Is the change in the right place in {code}, whose code differs from what the fix was written for?
  if_not: >-
    The new lines run at the wrong moment, or without a lock or a value that they rely on. The bug
    stays open, and the misplaced lines may add another.
  doubts:
    - "The hunk with {_} fits two places in the target about as well."
    - {match: "Only lines that any function has show where {lines} belongs.", say: "The lines around {lines} are too common to show where it belongs."}
    - "The target has under half of the code that the fix expects around {_}"
    - "The place of the fix's {_} is nested at another depth in the target, {_}"
    - "The target has {_} at the place of the fix's {_}"
    - "The target has neither neighbour of the fix's {_}"
    - "The target has {_} the fix's {_}, which tests {_}"
    - "The fix {_}, and the target has {_} there."
    - "The fix {_}, and the target does not have that there."
    - "The fix {_}, which the target does not have there."
    - "The fix has {_} under {_}, which the target lacks."
    - "The fix changes the block that the target's {_}"
    - "The fix is for {_}, and the patch puts it in {_}"
    - "{_} has the result of a hunk already, {_}"

- id: mixed_state
  risk: dangerous
  apart: true
  part_of: [references]
  ask: Can old and new code safely take turns with {what}?
  if_not: >-
    One version of the code misreads what the other left, which can give wrong results, corrupt data
    or crash the host. The risk lasts as long as any such state that existed when the module was
    loaded, unloaded or replaced.
  context: >-
    This state outlives a call. After loading, new code meets what old code left, and after
    unloading it is the reverse.
  doubts:
    - match: "The fix changes two steps, in {code}, that act on {what}. An object that goes {_}"
      say: "The fix changes two places that act on {what}, in {code}."
    - match: "The fix changes both what {code} leaves in {what} and how {code2} uses it. {_}"
      say: "The fix changes what {code} writes to {what}, and how {code2} reads it."
    - "The fix changes a computation by which {code} writes {what}, and {code2} reads it. {_}"
    - "The fix changes what {code} counts in {what}, and it is called both {_}"
    - "{code} computes {what} in another way. {_}"
    - "{code} comes to refuse some values of {what}, and {code2} to handle {_}"
    - "The fix removes {_}, but what old code set up still calls it, and it reads in the old way what the new {code} keeps in {what}.{_}"

- id: lookups
  risk: dangerous
  ask: Will the entries that old code put into {what} still be found, and read correctly?
  if_not: >-
    Entries from before loading stay as old code made them, so new code misses or misreads them.
    After unloading, old code does the same with the entries of new code.
  doubts:
    - match: "The fix changes where {code} files an entry in {what}. Entries that old code filed {_}"
      say: "The fix changes the arguments with which {code} adds an entry."

- id: formats
  risk: dangerous
  ask: Do the old and the new {code} agree on the format of the data that they exchange or keep?
  if_not: >-
    Data that one version produced, in a buffer, a packet or on a disk, is misread by the other.
    That can happen after loading, and again after unloading.
  doubts:
    - match: "The fix changes both how {code} encodes {_} and how {code2} decodes what it is given. {_}"
      say: "The fix changes how {code} encodes its output, and how {code2} decodes its input."
    - "{code} computes another result, for callers that are not in the module. {_}"
    - "{code} both go by {_}. A caller that is switched between them {_}"
    - "{code} has the fix's layout. Judge whether {_}"
    - "{code} is taken to describe bytes from outside the kernel, {_}"
    - "New code has {code} under another name and with a layout of its own. {_}"

- id: unfollowed
  risk: dangerous
  ask: Is all that the changed lines leave behind safe for old code, and the reverse?
  if_not: >-
    livesmith could not analyse this. If old and new code disagree about lasting state, the host can
    corrupt data or crash after loading or unloading.
  doubts:
    - "The audit could not follow the calls of {code}, so {_}"
    - "The fix does more than add a check, and the audit has no old {code} to compare: {_}"

- id: kept_strings
  risk: dangerous
  ask: Does the kernel only read the strings that it gets from {code}, and never free them or compare their addresses?
  if_not: >-
    Code that passes one to kfree_const() frees a copy that others still use, and code that compares
    addresses gets the wrong answer.
  context: >-
    The kernel may keep these strings after the module is gone, so the patch hands out heap copies.
    They are never freed, so each loading leaks these few bytes.
  doubts:
    - match: "The kernel keeps the string {what} that {code} hands out, so loading makes a copy that is never freed. Each loading leaks about {count} bytes. {_}"
      say: "{code} hands out a copy of {what} ({count} bytes)."
    - {match: "A callback takes a reference on livesmith_string_{word} with kstrdup(), {_}", say: ""}
    - {match: "The patch has {quote} through livesmith_string_{word}. Nothing proves them the same.", say: ""}
    - {match: "The patch adds `extern char * {string}` to {definition}, and the fix does not.", say: ""}

- id: unloading
  risk: dangerous
  ask: Is everything that points into the module gone, and idle, by the time that it is unloaded?
  if_not: >-
    The kernel calls or reads freed module memory, or new code runs beside old code that does not
    expect it. The host can crash on unloading, or when a newer livepatch replaces this one.
  doubts:
    - "{what} is inside the module and {_}"
    - "{code} is an RCU callback in the module. {_}"
    - "{code} may be pending when the module is unloaded, {_}"
    - "{code} runs at once if it is pending on unloading, {_}"
    - "{code} is cancelled if it is pending on unloading, {_}"
    - "{code} starts empty, and unloading drops its entries {_}"
    - "Unloading {_} a pending {what}, so {_}"
    - "Unloading frees {what} without unlinking it, {_}"
    - "The copy of {code} may hold the addresses of strings or functions in the module: {_}"

- id: stale_field
  risk: dangerous
  ask: Is it harmless if the new field {what} has a stale or a reset value?
  if_not: >-
    The field is kept outside the struct's declared members, where old code does not maintain it.
    New code then acts on a wrong value for that object, in the cases above.
  doubts:
    - match: "Unloading does not clear {what}, and old code does not keep it up to date. If the patch is loaded again, a {type} that has lived {_}"
      say: "Unloading does not clear {what}. If the module is loaded a second time, a {type} that lived through both loads starts from its last value, and not from zero."
    - "A {_} may go without its shadow variable: {_} would inherit {what}."
    - "{_} frees the shadow variable a grace period before {_} finds {what} as in a new object."
    - "{what} does not go along with a {_}"
    - "{_} may point into the module. So a livepatch that replaces this one starts {what} anew, {_}"
    - "{what} is known by the address of {_}"
    - "The shadow variable with id {what} has no {_}"

- id: shared_lock
  risk: dangerous
  ask: Does the code under the new lock {what} never take that lock of a second object?
  if_not: The lock is kept in a hashed table, so two objects can share one, and the host deadlocks.
  doubts:
    - "One pair of {_} shares one {what}, and {_}"

- id: init_steps
  risk: dangerous
  ask: Is it safe to run the fix's initialisation when the module is loaded, and to undo it as shown?
  if_not: >-
    It runs later or in another order than the fix intends, or is undone while objects still need it.
  doubts:
    - "{_} runs on loading, not in {code}, and {_}"
    - "{_} runs on each loading, and nothing undoes it."
    - "If its module is loaded after the livepatch, {_}"

- id: prerequisites
  risk: dangerous
  ask: Does the code that was copied from a newer kernel mean the same in this one?
  if_not: It relies on changes that this kernel lacks, so the fix misbehaves or does nothing.
  doubts:
    - "{_}, from {_} at commit {_}"
    - "The copies are from commit {_}"

- id: earlier_failure
  risk: dangerous
  ask: Does this patch remove the cause of an earlier attempt's failure?
  if_not: The same failure can happen on a host.
  doubts:
    - "Attempt {count} made the fix's own change, {_}"

- id: provenance
  risk: dangerous
  origin: source
  ask: Is this patch the real upstream fix, and all of it?
  if_not: >-
    Hosts are reported as fixed while the bug, or a regression that upstream has since mended, is
    still there. A patch from a mail may hold anything.

- id: generated
  risk: dangerous
  ask: Does the helper code that the rewrite adds do what this page says of it?
  if_not: >-
    It runs in the kernel like the rest of the patch, and has no upstream original to be compared
    with. A mistake in it can lose the fix or crash the host.
  doubts:
    - match: "The patch adds code of its own, which the checker does not judge: {names}."
      say: "The helpers are: {names}."
    - match: "The patch has {upstream} through {names}. Nothing proves them the same."
      say: "Where the fix uses {upstream}, the patch uses {names}."
    - "The patch also calls {_}, and the fix does not."
    - "The patch adds {generated} to {definition}, and the fix does not."

- id: already_ran
  risk: useless
  ask: Will {code} run again on your hosts after the module is loaded?
  if_not: >-
    The module loads, and the host is reported as fixed, but what was set up before keeps the bug.
    It gets the fix only when it is set up again, as by rebinding the device.
  doubts:
    - match: "The changed code of {code} runs only when {when}, and that has happened, so the fix would not reach {who}."
      say: "The changed lines of {code} seem to run only when {when}. The fix would then not reach {who}."
    - match: "{code} runs only when {when}, and that has happened, so the fix would not reach {who}."
      say: "By its callers, {code} seems to run only when {when}. The fix would then not reach {who}."
    - "No way was found by which a host that is up comes to run {code} again."

- id: older_objects
  risk: useless
  ask: Does the fix also protect the objects that exist before the module is loaded?
  if_not: Those objects keep the bug until they are destroyed and made again.
  doubts:
    - match: "In a {type} that predates the patch, {what} starts as {value}, whatever {code} would have made of it by then. The fix may not protect that object: see {uses}."
      say: "In an existing {type}, the new field {what} starts as {value}, whatever happened to the object before. It is read at {uses}."
    - "{table} checks an object when that is made or changed. Those that exist have not passed the fix's check, and keep the flaw until they are made again."

- id: old_code_stays
  risk: useless
  ask: Is it enough that only the callers in this patch get the fixed {code}?
  if_not: The bug stays open for whatever still calls the old code, or for what that has set up.
  doubts:
    - "The old {code} ran at boot in {_}, whose results stay."
    - "The old {code} stays in {_}, which its module runs."
    - "The kernel keeps the old {code}, whose callers use a copy."
    - "The source shows no caller of {definition}, which keeps the old code."
    - "Modules from outside the tree keep the old {code}, as it is exported."
    - "No code in the tree calls the old {code} any more, and it stays as it is. {_}"

- id: left_out
  risk: useless
  ask: Is the bug closed without the part of the fix that the module leaves out?
  if_not: The module loads, and the host is reported as fixed, but the bug stays open.
  doubts:
    - "The fix also changes {code} in {_}, which is left as it is: {_}"
    - "The fix reorders {code}, and the rewrite does not. {_}"
    - "The fix changes which modules may link with {code}, and the rewrite cannot: {_}"
    - "No statement that gcc compiles changes, yet the machine code of {code} does, {_}"

- id: stalled
  risk: useless
  ask: Will every task on your hosts leave {code} soon after the module is loaded?
  if_not: >-
    The livepatch transition does not finish. Those tasks keep the bug, and no other livepatch can be
    loaded until it finishes or is cancelled.
  doubts:
    - "A task that is stopped, traced, frozen or parked sleeps inside {code}, and no signal {_}"
    - "The work function {code} can wait for long, {_}"

- id: leak
  risk: side_effect
  ask: Can your hosts afford to leak what {what} holds?
  if_not: Memory or a reference is never released, which can also keep a device or a module in use.
  doubts:
    - match: "New code no longer keeps up {what} of {code}. Judge whether objects that predate the patch hold something there that is then never released."
      say: "The fix removes {what} from {code}. The patch keeps its place, and new code ignores it, so whatever an existing object holds there is not released."
    - "Unloading forgets {what}, so memory or a reference that it owns is never released."
    - "A callback takes a reference on {what} with {_}, and none gives it back on unloading, so each loading may leak one."

- id: trace_events
  risk: side_effect
  ask: Can the tracers and BPF programs on your hosts do without these trace events?
  if_not: They get no such events from the patched functions while the module is loaded.
  doubts:
    - "A livepatch cannot add a trace event, {_}"
    - "A livepatch cannot change a trace event, {_}"

- id: cost
  risk: side_effect
  ask: Can your hosts afford a shadow variable lookup at each use of {what}?
  if_not: A hot path gets slower, and CPUs contend for one lock.
  doubts:
    - "Each use of {what} searches the kernel's one table of shadow variables. {_}"

- id: module_held
  risk: side_effect
  ask: Is it acceptable that the patched driver cannot be removed?
  if_not: "`rmmod` of that driver fails until the livepatch is disabled or replaced."
  doubts:
    - "The fix changes {code}, which a livepatch cannot replace. So its module cannot be removed until the livepatch is disabled or replaced."
