// Tells a debugger how to get from a gate's entry back to its caller (DWARF 5, section 6.4).
// Nothing here is loaded. It is written out because `.cfi_escape` cannot hold a symbol's address.

.set DW_CFA_def_cfa, 0x0c
.set DW_CFA_def_cfa_expression, 0x0f
.set DW_CFA_offset, 0x80
.set DW_OP_addr, 0x03
.set DW_OP_deref, 0x06
.set DW_OP_const4u, 0x0c
.set DW_OP_dup, 0x12
.set DW_OP_plus, 0x22
.set DW_OP_plus_uconst, 0x23
.set DW_OP_shl, 0x24
.set DW_OP_bra, 0x28
.set DW_OP_eq, 0x29
.set DW_OP_skip, 0x2f
.set DW_OP_lit0, 0x30
// The registers' numbers (System V ABI for AMD64, figure 3.36).
.set DWARF_RBX, 3
.set DWARF_RBP, 6
.set DWARF_R12, 12
.set DWARF_RETURN_ADDRESS, 16

// What all trampolines have in common: rbp is pushed first. `S` marks a signal frame, the one kind
// after which a debugger accepts a stack that lies lower.
.section .debug_frame, "", @progbits
.Lany_gate:
    .long .Lany_gate_end - . - 4
    .long -1
    .byte 1
    .asciz "zS"
    .uleb128 1
    .sleb128 -8
    .byte DWARF_RETURN_ADDRESS
    .uleb128 0
    .byte DW_CFA_offset + DWARF_RETURN_ADDRESS, 1
    .byte DW_CFA_offset + DWARF_RBP, 2
    .p2align 3
.Lany_gate_end:

// Calls `entry`, and describes that instruction and the next. `frame` is a macro that says where the
// caller's stack pointer was, and takes the other arguments.
.macro described_call entry, frame, arguments:vararg
.Lcall\@:
    call \entry
.Lcalled\@:
    .pushsection .debug_frame, "", @progbits
    .long .Ldescribed\@ - . - 4
    .long .Lany_gate
    .quad .Lcall\@, .Lcalled\@ + 1 - .Lcall\@
    .uleb128 0
    \frame \arguments
    .p2align 3
.Ldescribed\@:
    .popsection
.endm

.macro frame_at_rbp
    .byte DW_CFA_def_cfa, DWARF_RBP, 16
.endm

// The caller's latest `abi::frame::GateFrame` with this tag, in the running thread.
.macro frame_in_tops tops, tag
    .byte DW_CFA_def_cfa_expression, .Lend\@ - . - 1
    .byte DW_OP_addr
    .quad caisson.public + PUBLIC_THREAD
    .byte DW_OP_deref, DW_OP_lit0 + 3, DW_OP_shl, DW_OP_addr
    .quad \tops
    .byte DW_OP_plus
.Lnext\@:
    .byte DW_OP_deref, DW_OP_dup, DW_OP_plus_uconst, FRAME_TAG, DW_OP_deref, DW_OP_const4u
    .long \tag
    .byte DW_OP_eq, DW_OP_bra
    .short .Lfound\@ - . - 2
    .byte DW_OP_plus_uconst, FRAME_PREVIOUS_TOP, DW_OP_skip
    .short .Lnext\@ - . - 2
.Lfound\@:
    .byte DW_OP_plus_uconst, FRAME_BYTES
.Lend\@:
    .byte DW_CFA_offset + DWARF_RBX, 3
    .irp index, 0,1,2,3
    .byte DW_CFA_offset + DWARF_R12 + \index, 4 + \index
    .endr
.endm
