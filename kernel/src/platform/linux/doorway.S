.pushsection .text.caisson_doorway, "ax"

// From a compartment's stub, which has opened every key and checked that compartment's secret.
// Anyone else who jumps here has no key to the monitor's stack, and faults at the first store.
//   rdi rsi r10 r11 r8 r9  the call's words    eax  the compartment    rcx  where the stub goes on
//   rsp and the callee-saved registers are the caller's, and are never followed.
.globl caisson_monitor_entry
caisson_monitor_entry:
    lea rdx, [rip + {stack} + {passage_offset}]
    mov [rdx + {rsp_offset}], rsp
    mov [rdx + {rip_offset}], rcx
    mov rsp, rdx
    mov [rsp + {frame}], rbx
    mov [rsp + {frame} + 8], rbp
    mov [rsp + {frame} + 16], r12
    mov [rsp + {frame} + 24], r13
    mov [rsp + {frame} + 32], r14
    mov [rsp + {frame} + 40], r15
    mov [rsp + {words}], rdi
    mov [rsp + {words} + 8], rsi
    mov [rsp + {words} + 16], r10
    mov [rsp + {words} + 24], r11
    mov [rsp + {words} + 32], r8
    mov [rsp + {words} + 40], r9
    cld
    mov rdi, rsp
    mov esi, eax
    call {serve}
    mov rdi, rsp

// rdi points at a passage. The doorway takes rax's value in r8 and the address to go on at in r9,
// and overwrites rax, rcx, rdx and r11. The monitor's code uses no vector register beyond these.
.globl caisson_pass_out
caisson_pass_out:
    .irp index, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    pxor xmm\index, xmm\index
    .endr
    mov rbx, [rdi + {frame}]
    mov rbp, [rdi + {frame} + 8]
    mov r12, [rdi + {frame} + 16]
    mov r13, [rdi + {frame} + 24]
    mov r14, [rdi + {frame} + 32]
    mov r15, [rdi + {frame} + 40]
    mov r9, [rdi + {rip_offset}]
    mov r8, [rdi + {words}]
    mov rsi, [rdi + {words} + 16]
    mov r11, [rdi + {doorway}]
    mov rsp, [rdi + {rsp_offset}]
    mov rdi, [rdi + {words} + 8]
    xor r10d, r10d
    jmp r11

.popsection
