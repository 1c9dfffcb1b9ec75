/* Windows: memory that its owner opens to other compartments, which use it where it is. */
#ifndef CAISSON_WINDOW_H
#define CAISSON_WINDOW_H

#include <stddef.h>
#include <stdint.h>

/* Keys work on whole pages of this size. */
#define CAISSON_PAGE_BYTES 4096

/* It works only for the compartment that made it, and in an application only for that process. */
typedef uint64_t caisson_window;

/* In Rust it is `Compartment::index`. */
typedef uint32_t caisson_compartment;

/* From 1 up these are Rust's `WindowError`. */
typedef enum caisson_window_status {
	CAISSON_WINDOW_OK,
	/* This compartment has no such window. */
	CAISSON_WINDOW_NOT_OWNER,
	/* The range is not this compartment's statics, heap, stack or writable mapping. */
	CAISSON_WINDOW_NOT_OWN_MEMORY,
	/* The range does not start and end with a page, so its neighbours' bytes would be exposed. */
	CAISSON_WINDOW_SHARES_PAGES,
	CAISSON_WINDOW_NOT_OPEN,
	/* This VM has no such compartment. No window crosses `ept`. */
	CAISSON_WINDOW_ELSEWHERE,
	/* The range is lent to a gate. */
	CAISSON_WINDOW_IN_USE,
	/* Both compartments are components under `asan`. */
	CAISSON_WINDOW_HARDENED,
	CAISSON_WINDOW_TOO_MANY,
	CAISSON_WINDOW_OUT_OF_MEMORY,
	CAISSON_WINDOW_INVALID,
	CAISSON_WINDOW_UNAVAILABLE
} caisson_window_status;

typedef enum caisson_window_access { CAISSON_WINDOW_READ, CAISSON_WINDOW_WRITE } caisson_window_access;

/* For caisson_window_add: whatever else lies in the range's first and last page may be exposed. */
#define CAISSON_WINDOW_EXPOSE_NEIGHBOURS 1u

const char *caisson_window_status_text(caisson_window_status status);

/* By its name in the profile, or by a component that it holds. */
caisson_window_status caisson_compartment_named(const char *name, caisson_compartment *found);
caisson_window_status caisson_compartment_holding(const char *component, caisson_compartment *found);

caisson_window_status caisson_window_init(caisson_window *made);

/* Remove a range, or destroy its window, before the memory is freed or its function returns. */
caisson_window_status caisson_window_add(caisson_window window, void *start, size_t bytes, unsigned flags);

/* Takes back, at once, the range that was added with this start. */
caisson_window_status caisson_window_remove(caisson_window window, void *start);

caisson_window_status caisson_window_open(caisson_window window, caisson_compartment to,
					  caisson_window_access access);

/* After these two, whoever touched the pages last can go on until another does. */
caisson_window_status caisson_window_close(caisson_window window, caisson_compartment to);
caisson_window_status caisson_window_close_all(caisson_window window);

/* These two take the pages back at once. A window that has been revoked can be opened again. */
caisson_window_status caisson_window_revoke(caisson_window window);
caisson_window_status caisson_window_destroy(caisson_window window);

/* Confirms a pointer that came from `from`: one range of a window holds the bytes, and that window is
 * open for `access` both to this compartment and to `from`, unless `from` is its owner. */
caisson_window_status caisson_window_check(caisson_compartment from, const void *start, size_t bytes,
					   caisson_window_access access);

#endif
