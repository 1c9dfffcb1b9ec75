// The only ways into and out of the nested kernel. Outer code can jump to any of these bytes, with
// any registers and flags. All that it gains by skipping a step is a fault.
.pushsection .text.nested_gates, "ax"
.globl caisson.nested_gates.start
caisson.nested_gates.start:

// Turns write protection off, opens every key, and leaves the keys that were in force in r11.
// Overwrites rax, rcx and rdx.
//
// Only a MOV to CR0 clears WP, and a trap that comes before `busy` is set returns with WP set. So
// whoever gets past the last check has run all of this from the MOV on.
.macro take_privilege
1:  mov eax, {monitor_cr0}
    mov cr0, rax
    cli
    // Protects the monitor from any other bits that outer code chose.
    cmp eax, {monitor_cr0}
    jne 1b
    xor ecx, ecx
    rdpkru
    mov r11d, eax
    xor eax, eax
    wrpkru
    require_privilege
.endm

.macro require_privilege
    mov rax, cr0
    test eax, {write_protect}
    jnz caisson_nested_refusal
.endm

// The entry gate. The call's words are in rdi, rsi, rdx, r10, r8 and r9, the compartment that it
// claims to be in eax, and where it goes on in rcx. The caller's stack is never touched.
.globl caisson_monitor_entry
caisson_monitor_entry:
    cli
    movq xmm0, rax
    movq xmm1, rcx
    movq xmm2, rdx
    take_privilege
    mov byte ptr [rip + {busy}], 1
    mov [rip + {pkru}], r11
    mov r11, rsp
    lea rsp, [rip + {stack} + {stack_bytes}]
    push {quiet_flags}
    popfq
    movq rax, xmm0
    movq rcx, xmm1
    movq rdx, xmm2
    push {flags}
    .irp register, rax, r9, r8, r10, rdx, rsi, rdi, rcx, r11, r15, r14, r13, r12, rbp, rbx
    push \register
    .endr
    mov rdi, rsp
    call {monitor_call}

// The exit gate. eax holds the keys to go on with, and rsp points at a `Departure` that they open.
.globl caisson_nested_exit
caisson_nested_exit:
    mov byte ptr [rip + {busy}], 0
    xor ecx, ecx
    xor edx, edx
    wrpkru
    require_privilege
1:  mov rax, [rip + {descriptors} + {outer_cr0}]
    mov cr0, rax
    // Protects the monitor from outer code that jumped to the MOV with WP clear.
    cmp rax, [rip + {descriptors} + {outer_cr0}]
    jne 1b
    pop rax
    pop rcx
    pop rdx
    iretq

// Where `syscall` leads, still under the application's keys and with write protection on.
.globl caisson_nested_system_call
caisson_nested_system_call:
    // `rcx` is past the instruction, so the gate code's end is in and its start is out.
    cmp rcx, [rip + caisson.plan + {gate_code}]
    jbe 2f
    cmp rcx, [rip + caisson.plan + {gate_code} + 8]
    ja 2f
    cmp rax, {compartments}
    jb caisson_monitor_entry
    // A trampoline names its half in ring 0 by a word of this table.
    lea r11, [rip + caisson.inward.start]
    cmp rax, r11
    jb caisson_nested_refusal
    lea r11, [rip + caisson.inward.end]
    cmp rax, r11
    jae caisson_nested_refusal
    test al, 7
    jnz caisson_nested_refusal
    jmp [rax]
    // A program's own `syscall` keeps every register, so it becomes a trap like any other.
2:  mov [rip + {pad} + {pad_rip}], rcx
    mov qword ptr [rip + {pad} + {pad_rip} + 8], {user_code}
    mov [rip + {pad} + {pad_rip} + 16], r11
    mov [rip + {pad} + {pad_rip} + 24], rsp
    mov qword ptr [rip + {pad} + {pad_rip} + 32], {user_data}
    mov byte ptr [rip + {pad} + {pad_vector}], {system_call}

// The trap gate. The CPU has left its frame on the landing pad, or outer code has forged one there,
// which says nothing that it could not have brought about. rsp is never followed.
.globl caisson_nested_trap
caisson_nested_trap:
    mov [rip + {pad} + {pad_spilled}], rax
    mov [rip + {pad} + {pad_spilled} + 8], rcx
    mov [rip + {pad} + {pad_spilled} + 16], rdx
    mov [rip + {pad} + {pad_spilled} + 24], r11
    take_privilege
    movzx ecx, byte ptr [rip + {pad} + {pad_vector}]
    cmp byte ptr [rip + {busy}], 0
    jne 3f
    mov byte ptr [rip + {busy}], 1
    mov [rip + {pkru}], r11
    lea rsp, [rip + {stack} + {stack_bytes}]
    jmp 4f
    // The monitor has interrupted itself, and an interrupt's handler may yet meet a page fault.
3:  lea rsp, [rip + {entry_stacks} + {exception_stack}]
    lea rax, [rip + {entry_stacks} + {interrupt_stack}]
    cmp ecx, {first_interrupt}
    cmovae rsp, rax
    or ecx, {in_monitor}
4:  push {quiet_flags}
    popfq
    .irp offset_bytes, 32, 24, 16, 8, 0, -8
    push qword ptr [rip + {pad} + {pad_rip} + \offset_bytes]
    .endr
    push rcx
    mov rax, [rip + {pad} + {pad_spilled}]
    mov rcx, [rip + {pad} + {pad_spilled} + 8]
    mov rdx, [rip + {pad} + {pad_spilled} + 16]
    // All of ring 0 can read the pad, so nothing stays on it.
    xor r11d, r11d
    .irp word, 0,1,2,4,5,6,7,8,9,10
    mov [rip + {pad} + {pad_spilled} + 8 * \word], r11
    .endr
    xchg r11, [rip + {pad} + {pad_spilled} + 24]
    jmp {save}

caisson_nested_refusal:
    ud2

// One stub for each vector.
.balign {stub_bytes}
.globl caisson_nested_stubs
caisson_nested_stubs:
    .set .Lvector, 0
    .rept {vectors}
    .balign {stub_bytes}, 0xcc
    .if .Lvector == {non_maskable}
    iretq
    .else
    mov byte ptr [rip + {pad} + {pad_vector}], .Lvector
    jmp caisson_nested_trap
    .endif
    .set .Lvector, .Lvector + 1
    .endr

.globl caisson.nested_gates.end
caisson.nested_gates.end:

.purgem take_privilege
.purgem require_privilege
.popsection
