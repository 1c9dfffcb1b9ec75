/* The lodger's side of caisson-window.h. */
#include <caisson-window.h>
#include <stdbool.h>
#include <stdlib.h>

uint8_t lodger_c_peek(const volatile uint8_t *address) { return *address; }

void lodger_c_poke(volatile uint8_t *address, uint8_t byte) { *address = byte; }

uint32_t lodger_c_check(caisson_compartment from, void *start, size_t bytes, uint32_t access) {
    return caisson_window_check(from, start, bytes, access);
}

bool lodger_c_meddle(caisson_window theirs, void *page) {
    static _Alignas(CAISSON_PAGE_BYTES) char mine[CAISSON_PAGE_BYTES];
    caisson_compartment self;
    caisson_window own;
    if (caisson_compartment_holding("lodger", &self) || caisson_window_init(&own))
        abort();
    /* The control: all of it works on a window of its own. */
    caisson_window windows[] = {theirs, own};
    for (int i = 0; i < 2; i++) {
        caisson_window window = windows[i];
        caisson_window_status wanted = i ? CAISSON_WINDOW_OK : CAISSON_WINDOW_NOT_OWNER;
        if (caisson_window_add(own, page, sizeof mine, 0) != CAISSON_WINDOW_NOT_OWN_MEMORY ||
            caisson_window_add(window, mine, sizeof mine, 0) != wanted ||
            caisson_window_open(window, self, CAISSON_WINDOW_WRITE) != wanted ||
            caisson_window_close(window, self) != wanted ||
            caisson_window_close_all(window) != wanted || caisson_window_revoke(window) != wanted ||
            caisson_window_remove(window, i ? mine : page) != wanted ||
            caisson_window_destroy(window) != wanted)
            return false;
    }
    return true;
}

void *lodger_c_offer(caisson_compartment to, uint8_t byte) {
    uint8_t *page = aligned_alloc(CAISSON_PAGE_BYTES, CAISSON_PAGE_BYTES);
    caisson_window window;
    if (!page || caisson_window_init(&window) ||
        caisson_window_add(window, page, CAISSON_PAGE_BYTES, 0) ||
        caisson_window_open(window, to, CAISSON_WINDOW_READ))
        abort();
    *page = byte;
    return page;
}
