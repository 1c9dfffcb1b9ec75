/* Gathers a link unit's C constructors between the two marks of src/start.rs. Priorities below 100
 * are the compiler's own. A compartment never exits, so its destructors are dropped. */
SECTIONS {
    .data.rel.ro.caisson_constructors : {
        KEEP(*(.caisson_constructors.first))
        KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.???*)))
        KEEP(*(.init_array))
        KEEP(*(.caisson_constructors.last))
    }
    /DISCARD/ : { *(.fini_array .fini_array.???*) }
}
