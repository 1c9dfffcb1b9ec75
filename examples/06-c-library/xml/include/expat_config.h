/* Takes the place of the file that Expat's configure script writes. */
#define BYTEORDER 1234
#define XML_CONTEXT_BYTES 1024
#define XML_DTD 1
#define XML_NS 1
/* Expat has no source of entropy here, so src/expat.rs gives each parser its salt. */
#define XML_POOR_ENTROPY 1
