// A gate that changes keys and nothing else. The two sides share a stack and see each other's
// registers, so it contains bugs, not a hijacked compartment. The secrets keep third parties out.
.macro shared_stack_gate name, entry, edge, callee_tops, callee_tls, callee_stride, counter, switch_stack, set_tls, restore_tls, caller_pkru, callee_pkru, caller_secrets, callee_secrets
    function \name
    count \counter
    leave_trusting \restore_tls
    mov r10, rdx
    mov r9, rcx
    switch_keys \callee_pkru, \caller_secrets+CALL_SECRET, \callee_secrets+CALL_SECRET, 9f
    mov rdx, r10
    mov rcx, r9
    call_trusting \entry, \edge, \switch_stack, \callee_tops, \set_tls, \callee_tls, \callee_stride
    mov r8, rax
    mov r9, rdx
    switch_keys \caller_pkru, \callee_secrets+RETURN_SECRET, \caller_secrets+RETURN_SECRET, 9f
    mov rax, r8
    mov rdx, r9
    return_trusting \switch_stack, \restore_tls
9:  ud2
    end_function \name
.endm
