# Ends a run that has no paging: a boot with no room for its tables, or a nested monitor's whose
# outer code has turned it off.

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

.if {nested}
.globl pvh_paging_off
pvh_paging_off:
    cli
    cld
    write_port {diagnostics_port}, .Lpvh_off_diagnostic, .Lpvh_off_report
    write_port {report_port}, .Lpvh_off_report, .Lpvh_off_report_end
    mov ${faulted}, %al
    out %al, ${exit_port}
    jmp 1b

.Lpvh_off_diagnostic:
    .ascii "caisson: a compartment in ring 0 turned paging off\n"
.Lpvh_off_report:
    .asciz "cause=fault"
    .asciz "fault=gate"
    .asciz "compartment=monitor"
    .asciz "message=a compartment in ring 0 turned paging off"
    .asciz "status={faulted}"
.Lpvh_off_report_end:
.endif
.code64
.popsection

.purgem write_port
