# Replaces musl's src/thread/x86_64/syscall_cp.s: a cancellable system call, first tried as a gate
# call.
#
# long __syscall_cp_asm(volatile int *cancelled = rdi, long number = rsi,
#                       long a = rdx, long b = rcx, long c = r8, long d = r9, long e, long f)
#
# musl's handler for the cancellation signal sends a thread that it finds between __cp_begin and
# __cp_end to __cp_cancel. So in that window the call has had no effect yet, and the stack is as it
# was on entry. The gate call is outside it: a gate call that the signal interrupts must answer
# TRAP or -EINTR, after either of which the flag is read again.

.intel_syntax noprefix

.set TRAP, -512
# The frame holds the six arguments, these two, and a word that keeps the stack aligned.
.set NUMBER, 48
.set CANCELLED, 56
.set FRAME_BYTES, 72

.section .text.__syscall_cp_asm, "ax", @progbits
.globl __syscall_cp_asm, __cp_begin, __cp_end, __cp_cancel
.hidden __syscall_cp_asm, __cp_begin, __cp_end, __cp_cancel, __cancel
.type __syscall_cp_asm, @function
__syscall_cp_asm:
    cmp dword ptr [rdi], 0
    jne __cp_cancel

    sub rsp, FRAME_BYTES
    mov [rsp], rdx
    mov [rsp + 8], rcx
    mov [rsp + 16], r8
    mov [rsp + 24], r9
    mov rax, [rsp + FRAME_BYTES + 8]
    mov [rsp + 32], rax
    mov rax, [rsp + FRAME_BYTES + 16]
    mov [rsp + 40], rax
    mov [rsp + NUMBER], rsi
    mov [rsp + CANCELLED], rdi
    mov rdi, rsi
    mov rsi, rsp
    call __caisson_syscall@PLT
    cmp rax, TRAP
    je .Ltrap
    add rsp, FRAME_BYTES
    ret

.Ltrap:
    pop rdi
    pop rsi
    pop rdx
    pop r10
    pop r8
    pop r9
    pop rax
    pop r11
    add rsp, 8
__cp_begin:
    cmp dword ptr [r11], 0
    jne __cp_cancel
    syscall
__cp_end:
    ret
__cp_cancel:
    jmp __cancel
.size __syscall_cp_asm, . - __syscall_cp_asm
