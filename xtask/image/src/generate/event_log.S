// Stands between a trampoline and a gate's entry, in an image with an event log. It runs with the
// callee's keys and on its stack, so a caller that has crossed cannot go round it.
.macro logged_entry name, entry, monitor, call, operation, index
    function \name
    // Seven, so that the stack is aligned for the call.
    .irp register, rdi,rsi,rdx,rcx,r8,r9,r9
    push \register
    .endr
    mov edi, \call
    mov esi, \operation
    mov edx, \index
    call \monitor
    .irp register, r9,r9,r8,rcx,rdx,rsi,rdi
    pop \register
    .endr
    jmp \entry
    end_function \name
.endm
