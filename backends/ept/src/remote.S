// A call to another VM. It changes no keys, so anyone else who jumps here faults on the caller's memory.
.macro remote_gate name, runtime, channel, index, counter
    function \name
    count \counter
    lea r9, [rip + .Lgate\@]
    jmp \runtime
    end_function \name

    // An `abi::link::RemoteGate`.
    .section .rodata.\name, "a"
    .p2align 3
.Lgate\@:
    .quad \channel, \index
.endm
