ENTRY(_start)

LOAD_OFFSET = {load_offset:#x};
PAGE_BYTES = {page_bytes:#x};

PHDRS {{
{headers}    tls PT_TLS;
    stack PT_GNU_STACK FLAGS(6);
}}

SECTIONS {{
    . = {base:#x};

{sections}
    "caisson.image_end" = .;

    /DISCARD/ : {{ *(.note.gnu.* .note.GNU-stack .comment .debug_gdb_scripts) }}
}}

"caisson.tls.start" = ADDR(.{gates}.tdata);
"caisson.tls.image_end" = ADDR(.{gates}.tdata) + SIZEOF(.{gates}.tdata);
"caisson.tls.bytes" = ABSOLUTE(ADDR(.{gates}.tbss)) + SIZEOF(.{gates}.tbss) - ABSOLUTE(ADDR(.{gates}.tdata));
"caisson.tls.align" = MAX(ALIGNOF(.{gates}.tdata), ALIGNOF(.{gates}.tbss));
"caisson.crossings.count" = (ABSOLUTE("caisson.crossings.end") - ABSOLUTE("caisson.crossings.start")) / {crossing_bytes};
