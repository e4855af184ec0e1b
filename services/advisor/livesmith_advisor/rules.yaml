# The failure rule library. The first rule that fits decides, so causes stand above their effects.
#
#   matchers   regular expressions, each tried at the start of every line of the log. The named
#              groups `file`, `function` and `symbol` locate the failure.
#   finding    true if the rule also takes a worker's own finding with this reason_code.
#   status     how the case ends: manual_required unless it says failed.
#   action     what would help: rewrite, fix_env, manual_required (the default) or stop.
#   strategies the rewrites to try, in order. One that the patcher refuses spends no attempt.

# The machine. None of these is a fact about the patch.
- pattern_id: env.resources
  category: env_missing
  reason_code: out_of_resources
  matchers:
    - '(?!\s)(?!.*#error).*: No space left on device$'
    - '\S+: (fatal error: Killed signal terminated program|out of memory allocating)'
    - 'virtual memory exhausted'
    - 'cc1: out of memory'
    - '\S+: .*(Cannot allocate memory|memory exhausted)$'
  summary: The build ran out of disk space or memory, or reached its limit.
  next_step: >-
    Free some on the builder, or raise LIVESMITH_BUILD_MEGABYTES, then run `livesmith retry`.
  status: failed
  action: fix_env
- pattern_id: env.no_vmlinux
  category: env_missing
  reason_code: missing_vmlinux
  matchers:
    - "ERROR: (can't find vmlinux|vmlinux file .* not found|can't find special struct)"
    - 'ERROR: (kernel-debuginfo-|linux-image-)\S+ not installed'
    - 'ERROR: Unable to determine the kernel version from vmlinux'
  summary: kpatch-build could not read the target's vmlinux.
  next_step: Delete the target's folder and prepare it again, then run `livesmith retry`.
  status: failed
  action: fix_env
- pattern_id: env.compiler
  category: env_missing
  reason_code: compiler_mismatch
  matchers:
    - 'ERROR: gcc/kernel version mismatch'
  summary: The builder's gcc is not the one that built the target.
  next_step: Install the compiler that `livesmith target list` names, then run `livesmith retry`.
  status: failed
  action: fix_env
- pattern_id: env.kernel_mismatch
  category: env_missing
  reason_code: kernel_mismatch
  matchers:
    - 'ERROR: Kernel version mismatch: '
    - "ERROR: (?P<file>\\S+\\.o): .*couldn't find matching \\S+ local symbols in "
    - '\S+: disagrees about version of symbol (?P<symbol>\w+)'
    - "\\S+: version magic '.*' should be '"
  summary: The source, the config or the module is not that of this very build of the kernel.
  next_step: Build from the kernel's own source, config and vmlinux, then run `livesmith retry`.
  status: failed
  action: fix_env
- pattern_id: env.unsupported_kernel
  category: env_missing
  reason_code: target_broken
  matchers:
    - "ERROR: kernel (option '(?P<symbol>\\w+)' not supported|doesn't have '\\w+' enabled)"
    - "ERROR: (can't find config file|Failed to locate kernel config file|Unsupported distribution)"
    - "ERROR: (config file|source dir|source rpm) '.*' not found"
    - "ERROR: (invalid ancestor|can't find \\.ko for|truncated \\S+ file|The kernel doesn't support)"
  summary: kpatch-build cannot work with this kernel's tree or configuration.
  next_step: Mend what the message names, or prepare the target again.
  status: failed
  action: fix_env
- pattern_id: env.old_kpatch
  category: env_missing
  reason_code: tool_missing
  matchers:
    - 'ERROR: (?P<file>\S+\.o): .*symbol (?P<symbol>\S+) at offset 16 within section '
    - ".*Found a jump label at .*Jump labels aren't supported with this kernel"
  summary: This copy of kpatch does not suit the kernel's function padding or its jump labels.
  next_step: Use upstream's current kpatch. livesmith's own copy is mended.
  status: failed
  action: fix_env
- pattern_id: env.tool
  category: env_missing
  reason_code: tool_missing
  matchers:
    - 'ERROR: (gawk not installed|can.t find supporting tools|yumdownloader .* not installed)'
    - '\S+: (line )?\d+: (?P<symbol>\S+): (command )?not found$'
    - "ModuleNotFoundError: No module named '(?P<symbol>[\\w.]+)'"
  summary: A program that the build needs is missing.
  next_step: Run `livesmith doctor --fix` on the builder, then `livesmith retry`.
  status: failed
  action: fix_env

# Applying.
- pattern_id: apply.file_missing
  category: patch_apply
  reason_code: file_missing
  finding: true
  matchers:
    - "can't find file to patch"
  summary: The fix is for a file that the target does not have.
  next_step: >-
    Find out whether that code has another name in this kernel, or is absent. If it is there,
    backport the fix and give it with `livesmith retry --fixes`.
  strategies: [follow_file]
- pattern_id: apply.reversed
  category: patch_apply
  reason_code: partially_fixed
  matchers:
    - 'Reversed \(or previously applied\) patch detected'
  summary: The source has the fix already, or a part of it.
  next_step: Run the CVE with `livesmith run`, which says which hunks are there.
- pattern_id: apply.partial
  category: patch_apply
  reason_code: partially_fixed
  finding: true
  summary: The target has only a part of the fix.
  next_step: >-
    context_match.json says which hunks are missing. Make a patch of those, and give it with
    `livesmith retry --fixes`.
  action: rewrite
  strategies: [place_hunks, follow_file]
- pattern_id: apply.hunk_failed
  category: patch_apply
  reason_code: context_mismatch
  finding: true
  matchers:
    - 'Hunk #\d+ FAILED'
    - 'error: (?P<file>[^\s:]+): patch does not apply'
    - 'ERROR: .* file failed to apply'
  summary: The fix does not match the target's source.
  next_step: >-
    Take the fix from the target's own stable branch, or backport it, and give it with
    `livesmith retry --fixes`.
  action: rewrite
  strategies: [place_hunks, follow_file]

# Compiling.
- pattern_id: compile.trace_args
  category: compile
  reason_code: api_mismatch
  matchers:
    - "(?P<file>[^\\s:]+):\\d+:\\d+: error: too (many|few) arguments to function '(?P<symbol>trace_\\w+)'"
  summary: The fix fires a trace event whose arguments are different in the target.
  next_step: Adapt the call or leave it out, and give the fix with `livesmith retry --fixes`.
  action: rewrite
  strategies: [adapt_api, restructure]
- pattern_id: compile.api_args
  category: compile
  reason_code: api_mismatch
  matchers:
    - "(?P<file>[^\\s:]+):\\d+:\\d+: error: too (many|few) arguments to function '(?P<symbol>\\w+)'"
    - '(?P<file>[^\s:]+):\d+:\d+: error: macro "(?P<symbol>\w+)" (passed|requires) \d+ arguments'
  summary: The fix calls a function whose signature is different in the target.
  next_step: Adapt the call to the target's signature, and give it with `livesmith retry --fixes`.
  action: rewrite
  strategies: [adapt_api]
- pattern_id: compile.implicit_decl
  category: compile
  reason_code: missing_api_or_include
  matchers:
    - "(?P<file>[^\\s:]+):\\d+:\\d+: error: implicit declaration of function '(?P<symbol>\\w+)'"
    - "(?P<file>[^\\s:]+):\\d+:\\d+: error: '(?P<symbol>\\w+)' undeclared"
    - "(?P<file>[^\\s:]+):\\d+:\\d+: error: unknown type name '(?P<symbol>\\w+)'"
    - "(?P<file>[^\\s:]+):\\d+:\\d+: error: invalid use of undefined type '(?P<symbol>[\\w ]+)'"
    - '(?P<file>[^\s:]+):\d+:\d+: fatal error: (?P<symbol>\S+): No such file or directory'
  summary: The fix uses something that the target does not declare there.
  next_step: >-
    Add the missing include, or the earlier commit that the fix relies on, and give the series
    with `livesmith retry --fixes`. With `--stable-git`, a small helper is copied from the clone.
  action: rewrite
  strategies: [rename_helper, add_include, copy_prerequisite]
- pattern_id: compile.unknown_field
  category: compile
  reason_code: field_mismatch
  matchers:
    - "(?P<file>[^\\s:]+):\\d+:\\d+: error: .* has no member named '(?P<symbol>\\w+)'"
  summary: The fix uses a field that the target's struct does not have.
  next_step: Find out whether the field was renamed or added later, and backport the fix to suit.
  strategies: [follow_field]
- pattern_id: compile.type
  category: compile
  reason_code: type_mismatch
  matchers:
    - '(?P<file>[^\s:]+):\d+:\d+: error: .*(incompatible (pointer )?type|conflicting types)'
    - '(?P<file>[^\s:]+):\d+:\d+: error: .* makes (pointer from integer|integer from pointer) '
  summary: The fix's types do not agree with the target's.
  next_step: Adapt the fix to the target's types, and give it with `livesmith retry --fixes`.
  action: rewrite
  strategies: [rename_helper, adapt_api, add_include, restructure]
- pattern_id: compile.unknown_option
  category: compile
  reason_code: unknown_option
  finding: true
  summary: The fix tests a Kconfig option that the target does not have.
  next_step: >-
    Find out what stands for that option in this kernel, write the fix's condition to suit, and
    give it with `livesmith retry --fixes`.
  action: rewrite
  strategies: [adapt_conditional]
- pattern_id: compile.other
  category: compile
  reason_code: compile_error
  matchers:
    - '(?P<file>[^\s:]+):\d+:\d+: (fatal )?error: '
  summary: The patched source does not compile.
  next_step: Mend the error that failure.json points to, and run `livesmith retry --fixes`.
- pattern_id: compile.undefined_symbol
  category: compile
  reason_code: undefined_symbol
  matchers:
    - 'ERROR: modpost: "(?P<symbol>\w+)" .* undefined!'
    - 'ERROR: Undefined symbols: (?P<symbol>\w+)'
    - "ERROR: (?P<file>\\S+\\.o): .*can't find (local )?symbol '(?P<symbol>[\\w.]+)' in symbol table"
  summary: The fix needs a symbol that the target does not have.
  next_step: Add the commit that defines it to the series, and run `livesmith retry --fixes`.
  action: rewrite

# What kpatch cannot do.
- pattern_id: kpatch.struct_abi
  category: kpatch_limit
  reason_code: struct_abi_change
  finding: true
  summary: The fix changes a type's layout.
  next_step: >-
    Rewrite the fix to keep the layout, with shadow variables for new fields. Otherwise boot a
    kernel that has the fix.
  strategies: [restructure]
- pattern_id: kpatch.crc
  category: kpatch_limit
  reason_code: symbol_crc_change
  finding: true
  matchers:
    - 'ERROR: Version disagreement for symbol (?P<symbol>\w+)'
    - 'ERROR: Patch module references (?P<symbol>\w+) with invalid version'
  summary: The fix changes the type of an exported symbol.
  next_step: Rewrite the fix to leave exported symbols as they are, or boot a kernel that has it.
  strategies: [restructure]
- pattern_id: kpatch.unsupported_file
  category: kpatch_limit
  reason_code: unsupported_file
  finding: true
  matchers:
    - 'ERROR: \S+: unsupported patch to \S+ (?P<file>\S+)'
    - 'ERROR: Unsupported changes detected'
    - 'ERROR: multiple parent matches for (?P<file>[^\s:]+)'
  summary: The fix changes code that kpatch cannot replace.
  next_step: >-
    Move the change into the functions that call this code, or boot a kernel that has the fix.
  strategies: [copy_lib_function, confine_header]
- pattern_id: kpatch.init
  category: kpatch_limit
  reason_code: init_function
  finding: true
  matchers:
    - '(?P<file>\S+\.o): changed section (\.rela)?\.(mem)?init\S* not selected for inclusion'
  summary: The fix changes initialisation code, which has already run.
  next_step: >-
    Judge whether the state that it left on your hosts is exposed. If so, boot a kernel that has
    the fix.
  strategies: [confine_header, restructure]
- pattern_id: kpatch.no_fentry
  category: kpatch_limit
  reason_code: no_fentry
  matchers:
    - "(?P<file>\\S+\\.o): function (?P<function>\\S+) (has no fentry/mcount call|doesn't have patchable function entry)"
  summary: The fix changes a function that ftrace cannot hook.
  next_step: Move the change into that function's callers, and run `livesmith retry --fixes`.
  strategies: [confine_header, hoist, restructure]
- pattern_id: kpatch.jump_label
  category: kpatch_limit
  reason_code: jump_label
  matchers:
    - '((?P<file>\S+\.o): )?Found a jump label at (?P<function>[\w.]+)\(\).*?using key (?P<symbol>\w+)'
  summary: A changed function tests a static key that a module defines.
  next_step: Use static_key_enabled() there, and run `livesmith retry --fixes`.
  action: rewrite
  strategies: [plain_key]
- pattern_id: kpatch.static_call
  category: kpatch_limit
  reason_code: static_call
  matchers:
    - '((?P<file>\S+\.o): )?Found a static call at (?P<function>[\w.]+)\(\)'
  summary: A changed function makes a static call whose key a module defines.
  next_step: Use KPATCH_STATIC_CALL() there, and run `livesmith retry --fixes`.
  action: rewrite
  strategies: [plain_key]
- pattern_id: kpatch.static_local
  category: kpatch_limit
  reason_code: static_local
  finding: true
  matchers:
    - 'ERROR: (?P<file>\S+\.o): (\w+: \d+: )?reference to static local variable (?P<symbol>\S+) in (?P<function>\S+) was removed'
  summary: The fix drops a function's use of a static local variable.
  next_step: Keep the variable, under its name and in its function, and run `livesmith retry --fixes`.
  action: rewrite
  strategies: [keep_static_local, restructure]
- pattern_id: kpatch.data_change
  category: kpatch_limit
  reason_code: struct_or_data_change
  finding: true
  matchers:
    - '(?P<file>\S+\.o): data section (?P<symbol>\S+) selected for inclusion'
    - '(?P<file>\S+\.o): changed section (\.rela)?\.(data|rodata|bss)\.(?P<symbol>\S+) not selected'
    - '(?P<file>\S+\.o): changed section (\.rela)?(__param|\.BTF_ids|\.data|\.bss) not selected'
    - 'ERROR: (?P<file>\S+\.o): object size mismatch: (?P<symbol>\S+)'
  summary: The fix changes data, and a livepatch replaces only code.
  next_step: >-
    Rewrite the fix to leave data alone, and run `livesmith retry --fixes`. Otherwise boot a kernel
    that has the fix.
  strategies: [copy_table, restructure]
- pattern_id: kpatch.new_export
  category: kpatch_limit
  reason_code: section_changed
  matchers:
    - '(?P<file>\S+\.o): changed section (\.rela)?(__ksymtab\S*|\.export_symbol) not selected'
  summary: The fix changes what its file exports, and a livepatch cannot export a symbol.
  next_step: Leave the EXPORT_SYMBOL lines as the target has them, and run `livesmith retry --fixes`.
  action: rewrite
  strategies: [localise_export, restructure]
- pattern_id: kpatch.special_text
  category: kpatch_limit
  reason_code: section_changed
  matchers:
    - '(?P<file>\S+\.o): changed section (?P<symbol>\.\w+\.text) not selected for inclusion'
  summary: >-
    The fix changes a function that shares a section with others, as __sched, __exit and noinstr
    ones do, and kpatch cannot take it out.
  next_step: Move the change into that function's callers, or boot a kernel that has the fix.
  strategies: [confine_header, hoist]
- pattern_id: kpatch.section
  category: kpatch_limit
  reason_code: section_changed
  finding: true
  matchers:
    - '(?P<file>\S+\.o): changed section (?P<symbol>\S+) not selected for inclusion'
    - 'ERROR: (?P<file>\S+\.o): symbol changed sections: (?P<symbol>\S+)'
    - 'ERROR: (?P<file>\S+\.o): \S+ section header details differ'
    - 'ERROR: (?P<file>\S+\.o): symbol info mismatch: (?P<symbol>\S+)'
  summary: The fix changes a section that kpatch cannot carry over.
  next_step: Look up that section in kpatch's patch author guide, and rewrite the fix to suit.
  strategies: [localise_export, confine_header, restructure]
- pattern_id: kpatch.crash
  category: kpatch_limit
  reason_code: kpatch_crash
  matchers:
    - 'ERROR: create-(diff-object|klp-module) SIGSEGV'
    - 'ERROR: (?P<file>\S+\.o): \w+: \d+: '
  summary: kpatch's own tools gave up on the patched object.
  next_step: Read the build log. A smaller form of the fix may get past them.
- pattern_id: kpatch.no_change
  category: kpatch_limit
  reason_code: no_changed_function
  finding: true
  matchers:
    - 'ERROR: no (functional changes|changed objects) found'
  summary: kpatch found no function to replace, although the objects do differ.
  next_step: Compare the original and patched objects to see where the fix went.

# The audit. audit.json has the evidence.
- pattern_id: audit.left_out
  category: kpatch_limit
  reason_code: fix_not_in_module
  finding: true
  summary: A part of the fix is not in the module.
  next_step: >-
    Rewrite that part so that it lies in a function which kpatch replaces, and run
    `livesmith retry --fixes`. Otherwise boot a kernel that has the fix.
  strategies: [confine_header, restructure]
- pattern_id: audit.untraced
  category: kpatch_limit
  reason_code: untraced_change
  finding: true
  summary: The module changes code that no hunk accounts for.
  next_step: Find out why that function compiles differently before you trust the module.
- pattern_id: audit.already_ran
  category: kpatch_limit
  reason_code: already_ran
  finding: true
  summary: The fix is in code that has already run.
  next_step: >-
    Judge whether the state that it left on your hosts is exposed. If so, repair that in a
    pre-patch callback, or boot a kernel that has the fix.
  strategies: [restructure]
- pattern_id: audit.pointer
  category: kpatch_limit
  reason_code: pointer_into_module
  finding: true
  summary: A pointer into the module can outlive it.
  next_step: >-
    Rewrite the fix to hand out only the kernel's own functions and data, and run
    `livesmith retry --fixes`. Otherwise boot a kernel that has the fix.
  strategies: [restructure]
- pattern_id: audit.live_state
  category: kpatch_limit
  reason_code: live_state_change
  finding: true
  summary: Old and new code disagree about objects that both will meet.
  next_step: >-
    Rewrite the fix to tell old objects from new, as with a shadow variable, or to keep the old
    lock too, and run `livesmith retry --fixes`. Otherwise boot a kernel that has the fix.
- pattern_id: audit.incomplete
  category: evidence_missing
  reason_code: incomplete_fix
  finding: true
  summary: The fix does not cover all that this target needs changed.
  next_step: Extend the fix to what audit.json names, and run `livesmith retry --fixes`.
  action: manual_required
- pattern_id: audit.shadow
  category: kpatch_limit
  reason_code: shadow_leak
  finding: true
  summary: A shadow variable is not freed.
  next_step: Add the frees that audit.json names, and run `livesmith retry --fixes`.
  action: rewrite
- pattern_id: audit.thread_loop
  category: kpatch_limit
  reason_code: thread_loop
  finding: true
  summary: The fix replaces a function that a kernel thread never leaves.
  next_step: >-
    Move the change into a function that the loop calls and that is not inlined, and run
    `livesmith retry --fixes`. Otherwise boot a kernel that has the fix.
- pattern_id: audit.missing_endbr
  category: kpatch_limit
  reason_code: missing_endbr
  finding: true
  summary: The fix takes the address of a function that has no ENDBR in the running kernel.
  next_step: >-
    Take the address of a new function that calls it, and run `livesmith retry --fixes`. Otherwise
    boot a kernel that has the fix.
  action: rewrite
  strategies: [wrap_function]
- pattern_id: audit.runtime_constant
  category: kpatch_limit
  reason_code: runtime_constant
  finding: true
  summary: The fix replaces a function into which the kernel writes a constant at boot.
  next_step: >-
    Have that function read the constant's variable, as a module's access_ok() does, and run
    `livesmith retry --fixes`. Otherwise boot a kernel that has the fix.
- pattern_id: audit.failed
  category: unknown
  reason_code: audit_failed
  finding: true
  summary: The audit could not run.
  next_step: audit.json says which check failed, and the builder's own log has the traceback.

# The VM.
- pattern_id: verify.not_loadable
  category: verify
  reason_code: object_not_loadable
  finding: true
  summary: A module that the livepatch is for does not load in the VM.
  next_step: Test the fix on a machine that has the hardware or hypervisor that the module needs.
- pattern_id: verify.check_inconclusive
  category: verify
  reason_code: functional_check_inconclusive
  finding: true
  summary: The functional check gave no clear answer.
  next_step: >-
    Make it exit 1 on the old behaviour and 0 on the fixed one, then run
    `livesmith retry --checks`.
- pattern_id: verify.check_failed
  category: verify
  reason_code: functional_check_failed
  finding: true
  summary: A functional check, or the generic workload, fails under the livepatch.
  next_step: Do not use this module. Check that the fix is the right one and is complete.
  status: failed
  action: stop
- pattern_id: verify.load_failed
  category: verify
  reason_code: load_failed
  finding: true
  matchers:
    - "insmod: (ERROR|can't insert)"
    - 'kpatch: failed to load module'
  summary: The kernel refused the module.
  next_step: The dmesg log says why. Do not use this module.
  status: failed
  action: stop
- pattern_id: verify.not_patched
  category: verify
  reason_code: object_not_patched
  finding: true
  summary: The module loaded and did not take effect.
  next_step: Read the verify and dmesg logs. Do not use this module.
  status: failed
  action: stop
- pattern_id: verify.stalled
  category: verify
  reason_code: transition_stalled
  finding: true
  matchers:
    - '.*patch transition has stalled'
  summary: The livepatch's transition did not end.
  next_step: A task probably sleeps in a replaced function. Rewrite the fix to leave that one alone.
  status: failed
  action: stop
- pattern_id: verify.unload_failed
  category: verify
  reason_code: unload_failed
  finding: true
  summary: The module could not be unloaded.
  next_step: Read the verify and dmesg logs. Do not use this module.
  status: failed
  action: stop
- pattern_id: verify.workload_failed
  category: verify
  reason_code: workload_failed
  finding: true
  summary: A workload passes on the unpatched kernel, and does not under the livepatch.
  next_step: >-
    line_evidence.md has the difference, and the changed lines that ran. Do not use this module.
  status: failed
  action: stop
- pattern_id: verify.warning
  category: verify
  reason_code: kernel_warning
  finding: true
  summary: The kernel warned while the livepatch was loaded.
  next_step: The dmesg log has the warning. Do not use this module.
  status: failed
  action: stop
- pattern_id: verify.crash
  category: verify
  reason_code: kernel_crash
  finding: true
  summary: The kernel crashed under the livepatch.
  next_step: The dmesg log has the console's last words. Do not use this module.
  status: failed
  action: stop
