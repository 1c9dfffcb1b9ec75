/* Changes state that each copy of the C library has of its own. */
#include <locale.h>
#include <stdlib.h>

static const char *volatile name;

__attribute__((constructor)) static void prepare(void) { name = "C.UTF-8"; }

size_t choose_utf8(void) { return setlocale(LC_ALL, name) ? MB_CUR_MAX : 0; }
