// The bit of the x87 status word that says an unmasked exception is waiting.
.set X87_EXCEPTION_PENDING, 0x80
// RFLAGS with interrupts on.
.set RING_3_FLAGS, 0x202

// Zeroes the vector registers of a CPU that has less or more than AVX.
.macro other_vectors_clearer name, section
    function \name, \section
    test byte ptr [rip + caisson.public + PUBLIC_VECTOR_FEATURES], HAS_AVX512
    jnz 2f
    .irp index, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    pxor xmm\index, xmm\index
    .endr
    ret
2:  vzeroall
    .irp index, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    vpxord zmm\index, zmm\index, zmm\index
    .endr
    .irp index, 0,1,2,3,4,5,6,7
    kxorw k\index, k\index, k\index
    .endr
    ret
    end_function \name
.endm
other_vectors_clearer caisson.clear_other_vectors, .text
other_vectors_clearer caisson.clear_other_vectors.in_ring_3, .app_text

// Protects the side that is leaving, so it runs before the keys change. `x87` is set for a side
// that computes floats, since `long double`s stay in the x87 registers after they are popped.
// That leaves the x87 stack full, and `load_controls` empties it for whoever next computes floats.
.macro clear_vectors x87, in_ring_3=0
    cmp qword ptr [rip + caisson.public + PUBLIC_VECTOR_FEATURES], HAS_AVX
    jne .Lother\@
    vzeroall
.Lcleared\@:
    .if \x87
    .irp index, 0,1,2,3,4,5,6,7
    pxor mm\index, mm\index
    .endr
    .endif
    .subsection 1
.Lother\@:
    .if \in_ring_3
    call caisson.clear_other_vectors.in_ring_3
    .else
    call caisson.clear_other_vectors
    .endif
    jmp .Lcleared\@
    .subsection 0
.endm

// Protects the side that has been entered from the other's floating-point state: loads the control
// words at `controls`, and empties the x87 stack. `scratch` is a word on the entered side's stack.
.macro load_controls controls, scratch
    ldmxcsr [\controls]
    fnstsw ax
    test al, X87_EXCEPTION_PENDING
    jnz .Lreset\@
    fnstcw [\scratch]
    movzx eax, word ptr [\scratch]
    cmp ax, [\controls + 4]
    jne .Lreset\@
    emms
.Lloaded\@:
    .subsection 1
.Lreset\@:
    fninit
    fldcw [\controls + 4]
    jmp .Lloaded\@
    .subsection 0
.endm

// Tells the monitor that a call back opens or closes. Keeps a call's arguments and its result.
.macro count_callback monitor, edge_index, opens
    .irp register, rax,rdi,rsi,rdx,rcx,r8
    push \register
    .endr
    mov edi, MONITOR_CALLBACK
    mov esi, \edge_index
    mov edx, \opens
    call \monitor
    .irp register, r8,rcx,rdx,rsi,rdi,rax
    pop \register
    .endr
.endm

.section .rodata.caisson.default_controls, "a"
.p2align 3
caisson.default_controls:
    .long DEFAULT_MXCSR, DEFAULT_X87_CONTROL

// A gate between sides that trust nothing of each other. The frame is an `abi::frame::GateFrame`.
//
// With `from_ring_3` the callee is in ring 0, and so is all from the first change of keys to the second.
.macro switched_stack_gate name, entry, edge, callee_tops, callee_tls, callee_stride, counter, caller_tops, tag, set_tls, caller, callee, caller_floats, callee_floats, pauses, timed, called_back, calls_back, edge_index, monitor, restore_tls, clear, caller_pkru, callee_pkru, caller_secrets, callee_secrets, from_ring_3=0
    // The caller arrives with its own keys and stack. Anyone else faults on the caller's memory.
    .if \from_ring_3
    function \name, .app_text
    .else
    function \name
    .endif
    count \counter
    .if \pauses
    cmp qword ptr [rip + caisson.public + PUBLIC_PAUSED + 8 * \callee], 0
    jne .Lpaused\@
    .endif
    .if \calls_back
    count_callback \monitor, \edge_index, 1
    .endif
    .irp register, rbp,rbx,r12,r13,r14,r15
    push \register
    .endr
    sub rsp, FRAME_SAVED
    load_thread rbx
    lea rbp, [rip + \caller_tops]
    mov rax, [rbp + rbx * 8]
    mov qword ptr [rsp + FRAME_TAG], \tag
    mov [rsp + FRAME_PREVIOUS_TOP], rax
    mov [rbp + rbx * 8], rsp
    // Whatever was left below the frame must not pass for the mark of a caller that is running.
    mov qword ptr [rsp - 8], 0
    .if \restore_tls
    rdfsbase rax
    mov [rsp + FRAME_FS_BASE], rax
    .endif
    .if \called_back
    movzx eax, word ptr [rip + caisson.public + PUBLIC_CALLBACKS + 2 * \callee]
    mov [rsp + FRAME_CALLBACKS], ax
    .endif
    .if \timed
    mov rax, [rip + caisson.public + PUBLIC_WATCH]
    mov [rsp + FRAME_STARTED], rax
    .endif
    .if \caller_floats
    stmxcsr [rsp + FRAME_MXCSR]
    fnstcw [rsp + FRAME_X87_CONTROL]
    .endif
    mov r10, rdx
    mov r9, rcx
    .if \clear
    clear_vectors \caller_floats, \from_ring_3
    .irp register, r12d,r13d,r14d,r15d
    xor \register, \register
    .endr
    .endif
    .if \from_ring_3
    lea rax, [rip + .Lway_in\@]
    syscall
    .section .inward.\name, "a"
    .p2align 3
.Lway_in\@:
    .quad \name\().inward
    function \name\().inward
    .endif
    switch_keys \callee_pkru, \caller_secrets+CALL_SECRET, \callee_secrets+CALL_SECRET, 9f
    .if \from_ring_3
    sti
    .endif

    // Only the caller gets this far, but it may have skipped all of the above. It chose the
    // arguments, in rdi, rsi, r10, r9 and r8, and nothing else that it chose is used.
    load_thread rbx
    lea rbp, [rip + \callee_tops]
    mov rsp, [rbp + rbx * 8]
    cld
    .if \set_tls
    load_tls \callee_tls, \callee_stride
    .endif
    .if \callee_floats
    load_controls rip+caisson.default_controls, rsp-8
    .endif
    xor ebp, ebp
    mov rdx, r10
    mov rcx, r9
    lea r9, [rip + \edge]
    described_call \entry, frame_in_tops, \caller_tops, \tag

    // The return address has told the monitor that the callee is running. It no longer is.
.Lentered\@:
    mov qword ptr [rsp - 8], 0
    mov r8, rax
    mov r9, rdx
    .if \clear
    clear_vectors \callee_floats
    .irp register, esi,edi,r10d
    xor \register, \register
    .endr
    .endif
    switch_keys \caller_pkru, \callee_secrets+RETURN_SECRET, \caller_secrets+RETURN_SECRET, 9f
    .if \from_ring_3
    lea rcx, [rip + .Lreturned\@]
    mov r11d, RING_3_FLAGS
    sysretq
9:  ud2
    end_function \name\().inward
    .section .app_text.\name, "ax"
    .endif

    // Only the callee gets this far, but it may not have been called. It chose the result, in r8
    // and r9, and nothing else that it chose is used.
.Lreturned\@:
    load_thread rbx
    lea rbp, [rip + \caller_tops]
    mov rsp, [rbp + rbx * 8]
    // Protects the caller from a return that is forged, repeated or meant for another call.
    cmp qword ptr [rsp + FRAME_TAG], \tag
    jne .Lunexpected\@
    .if \called_back
    // Protects a third compartment that has called back into the callee, and is still waiting.
    movzx eax, word ptr [rip + caisson.public + PUBLIC_CALLBACKS + 2 * \callee]
    cmp ax, [rsp + FRAME_CALLBACKS]
    ja 9f
    .endif
    mov rax, [rsp + FRAME_PREVIOUS_TOP]
    mov [rbp + rbx * 8], rax
    cld
    .if \restore_tls
    mov rcx, [rsp + FRAME_FS_BASE]
    .if \set_tls == 0
    // Reading the base costs a tenth of writing it, and only a hostile callee has changed it.
    rdfsbase rax
    cmp rax, rcx
    je .Lsame_tls\@
    .endif
    wrfsbase rcx
.Lsame_tls\@:
    .endif
    .if \caller_floats
    load_controls rsp+FRAME_MXCSR, rsp+FRAME_STARTED
    .endif
    mov rax, r8
    mov rdx, r9
    add rsp, FRAME_SAVED
    .irp register, r15,r14,r13,r12,rbx,rbp
    pop \register
    .endr
    .if \calls_back
    count_callback \monitor, \edge_index, 0
    .endif
    ret
9:  ud2
.Lunexpected\@:
    ud2

    // The monitor sends the caller here, with its keys, when the callee has crashed. Anyone else
    // faults on the caller's memory.
.Lfailed\@:
    xor r8d, r8d
    movabs r9, CRASHED_REPLY
    jmp .Lreturned\@

    .if \pauses
.Lpaused\@:
    xor eax, eax
    movabs rdx, CRASHED_REPLY
    ret
    .endif
    end_function \name

    // An `abi::plan::Crossing`, which the linker drops with the trampoline.
    .section .crossings, "ao", @progbits, \name
    .p2align 3
    .quad \tag, \caller, \callee, .Lentered\@, .Lunexpected\@, .Lfailed\@
.endm
