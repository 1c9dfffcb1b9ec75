// A trampoline is called like a C function of five words, in rdi, rsi, rdx, rcx and r8. It calls
// the gate's entry with the same five and the edge in r9, and returns the entry's rax and rdx.

// Starts a function in a section of its own, so that the linker drops it if nothing calls it.
// Under a nested monitor, those in `.app_text` are the only ones that ring 3 can run.
.macro function name, section=.text
    .section \section\().\name, "ax"
    .p2align 6
    .globl \name
    .type \name, @function
\name:
.endm

.macro end_function name
    .size \name, . - \name
.endm

.macro count counter
    .ifnb \counter
    inc qword ptr [rip + \counter]
    .endif
.endm

// Only the monitor can write the running thread's index.
.macro load_thread register
    mov \register, [rip + caisson.public + PUBLIC_THREAD]
.endm

// Points FS at the running thread's block in the callee's stack. Overwrites rax and r11.
.macro load_tls first, stride
    load_thread rax
    movabs r11, \stride
    imul rax, r11
    movabs r11, \first
    add rax, r11
    wrfsbase rax
.endm

// The three steps of a call between sides that trust each other's registers. rbp holds the caller's
// stack pointer throughout. This one runs with the caller's keys, and overwrites rax.
.macro leave_trusting restore_tls
    push rbp
    mov rbp, rsp
    .if \restore_tls
    rdfsbase rax
    push rax
    push rax
    .endif
.endm

// With the callee's keys.
.macro call_trusting entry, edge, switch_stack, tops, set_tls, tls, stride
    .if \switch_stack
    load_thread rax
    lea r11, [rip + \tops]
    mov rsp, [r11 + rax * 8]
    .endif
    .if \set_tls
    load_tls \tls, \stride
    .endif
    lea r9, [rip + \edge]
    described_call \entry, frame_at_rbp
.endm

// With the caller's keys again.
.macro return_trusting switch_stack, restore_tls
    .if \restore_tls
    mov rcx, [rbp - 8]
    wrfsbase rcx
    .endif
    .if \switch_stack + \restore_tls
    mov rsp, rbp
    .endif
    pop rbp
    ret
.endm
