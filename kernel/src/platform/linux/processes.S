.pushsection .text.caisson_processes, "ax"

// The monitor's stacks are shared, so a process that is not running must keep off them. Anyone but
// the monitor who jumps here has no key to the words that these start with, and faults.

// Calls `hand_over` on this process's own stack, with the same arguments. The function returns in
// whichever process is given the CPU.
.globl caisson_change_process
caisson_change_process:
    .irp register, rbx,rbp,r12,r13,r14,r15
    push \register
    .endr
    mov [rip + {stack_pointer}], rsp
    mov rsp, [rip + {own_stack}]
    call {hand_over}
2:  mov rsp, [rip + {stack_pointer}]
    .irp register, r15,r14,r13,r12,rbp,rbx
    pop \register
    .endr
    ret

// Calls `clone` with the flags in rdi. The child calls `begin` with rsi and rdx, and goes on as above.
.globl caisson_clone
caisson_clone:
    mov r9, [rip + {password}]
    mov r8, rsi
    mov rsi, [rip + {own_stack}]
    mov eax, {clone}
    syscall
    test rax, rax
    jz 3f
    ret
3:  mov rdi, r8
    mov rsi, rdx
    call {begin}
    jmp 2b

.popsection
