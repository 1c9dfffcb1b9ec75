/* What the headers of all components share. */
#ifndef CAISSON_H
#define CAISSON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How a call to a gate ended. */
typedef enum caisson_status {
	CAISSON_OK,
	/* The other side crashed during the call, or is not running. */
	CAISSON_CRASHED,
	/* An argument or the result failed its check. */
	CAISSON_INVALID,
	/* The arguments are larger than a call can carry. */
	CAISSON_TOO_LARGE,
	/* The other side has no memory for its copy of the arguments. */
	CAISSON_OUT_OF_MEMORY,
	/* The gate returned an error of its own. */
	CAISSON_ERROR
} caisson_status;

_Static_assert(sizeof(caisson_status) == 4, "gates cannot be called with -fshort-enums");

/* Names an object that a component keeps for its caller. */
typedef uint64_t caisson_handle;

static __inline const char *caisson_status_text(caisson_status status)
{
	switch (status) {
	case CAISSON_OK: return "success";
	case CAISSON_CRASHED: return "the other compartment crashed";
	case CAISSON_INVALID: return "a value failed its check";
	case CAISSON_TOO_LARGE: return "the arguments are larger than a call can carry";
	case CAISSON_OUT_OF_MEMORY: return "the other compartment has no memory for the arguments";
	case CAISSON_ERROR: return "the gate returned an error";
	}
	return "not a status";
}

#endif
