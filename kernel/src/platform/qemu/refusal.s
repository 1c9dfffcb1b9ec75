# Ends a boot that has no room for its page tables.

.macro write_port port, first, end
    mov $\port, %dx
    mov $(\first - {load_offset}), %esi
    mov $(\end - \first), %ecx
    rep outsb
.endm

.pushsection .text.pvh_start, "ax", @progbits
.code32
.globl pvh_too_little_memory
# The monitor's statics may lie past the end of RAM, so this refusal cannot be left to Rust.
pvh_too_little_memory:
    write_port {diagnostics_port}, .Lpvh_diagnostic, .Lpvh_report
    write_port {report_port}, .Lpvh_report, .Lpvh_report_end
    mov ${refused}, %al
    out %al, ${exit_port}
1:  hlt
    jmp 1b

.Lpvh_diagnostic:
    .ascii "caisson: the machine has too little memory to load this image\n"
.Lpvh_report:
    .asciz "cause=refused"
    .asciz "compartment=monitor"
    .asciz "message=the machine has too little memory to load this image"
    .asciz "status={refused}"
.Lpvh_report_end:
.code64
.popsection

.purgem write_port
