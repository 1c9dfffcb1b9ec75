.pushsection .text.caisson_signals, "ax"

// Linux enters here with only key 0 open and rsp at the frame that it has just written, which is
// always at one address on the monitor's signal stack. A compartment can also jump to any of this.
.globl caisson_signal_entry
caisson_signal_entry:
    cmp qword ptr [rip + caisson.plan + {keys}], 0
    je 2f
    xor eax, eax
    xor ecx, ecx
    xor edx, edx
    wrpkru
    // These protect the monitor from a compartment that jumped to the WRPKRU. It cannot write the
    // frame, and each frame's signal number is taken out of it here, so an old one does not pass.
    test eax, eax
    jnz 4f
2:  mov rax, [rip + {frame_address}]
    test rax, rax               // Zero only for the signal that the monitor sends itself at boot.
    jz 3f
    cmp rax, rsp
    jne 4f
3:  xor esi, esi
    xchg esi, [rsp + {signal_number}]
    test esi, esi
    jz 4f
    mov rdi, rsp
    // Linux leaves the alignment-check flag as the interrupted code had it.
    push {flags}
    popfq
    jmp {handle}
4:  ud2

// rdi points at a ucontext. Without the password, which only the monitor can load, the call traps.
.globl caisson_signal_return
caisson_signal_return:
    mov rsp, rdi
    mov r9, [rip + {password}]
    mov eax, {rt_sigreturn}
    syscall
    ud2

.popsection
