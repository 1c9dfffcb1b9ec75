// A call with no wall. It is a jump, unless the caller is a C program on a stack of its own making
// or the callee has thread-local storage.
.macro direct_gate name, entry, edge, callee_tops, callee_tls, callee_stride, counter, switch_stack, set_tls, restore_tls
    function \name
    count \counter
    .if \switch_stack + \set_tls
    leave_trusting \restore_tls
    call_trusting \entry, \edge, \switch_stack, \callee_tops, \set_tls, \callee_tls, \callee_stride
    return_trusting \switch_stack, \restore_tls
    .else
    lea r9, [rip + \edge]
    jmp \entry
    .endif
    end_function \name
.endm
