/* Linked with a program that works below the current directory, has it work in /data. */
#include "check.h"
#include <unistd.h>

__attribute__((constructor)) static void enter(void) { CHECK(chdir("/data") == 0); }
