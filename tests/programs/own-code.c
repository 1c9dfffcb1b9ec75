/* Calls components through their generated headers. The argument chooses which. */
#include <caisson/legacy.h>
#include <caisson/showcase.h>
#include <caisson/time.h>
#include <unistd.h>

#include "check.h"

static char text[256];
static size_t length;

static bool said(const char *expected) {
    return length == strlen(expected) && memcmp(text, expected, length) == 0;
}

static void scalars_and_buffers(void) {
    float twice;
    unsigned __int128 wide = (unsigned __int128)1 << 64;
    CHECK(showcase_numbers(-5, wide, 1.25, true, 0xe9, text, 256, &length, &twice) == CAISSON_OK);
    CHECK(said("-5 18446744073709551616 1.25 true é") && twice == 2.5f);
    CHECK(showcase_numbers(-5, 7, 0, false, 'a', text, 4, &length, NULL) == CAISSON_OK);
    CHECK(said("-5 7"));

    size_t count;
    CHECK(showcase_count_characters("né", 3, &count) == CAISSON_OK && count == 2);
    CHECK(showcase_count_characters(NULL, 0, &count) == CAISSON_OK && count == 0);

    struct showcase_point points[] = {{1, 2}, {3, 4}};
    int32_t step[] = {10, 20};
    int64_t sums[4];
    CHECK(showcase_shift(points, 2, step, 2, sums, 4, &length) == CAISSON_OK);
    CHECK(points[1].x == 13 && points[1].y == 24 && length == 2 && sums[0] == 33 && sums[1] == 37);

    struct showcase_tuple_u8x2_usize first;
    CHECK(showcase_first_bytes("xyz", 3, &first) == CAISSON_OK);
    CHECK(first._0[0] == 'x' && first._0[1] == 'y' && first._1 == 3);

    uint64_t now_ns = 0;
    CHECK(time_monotonic_ns(&now_ns) == CAISSON_OK && now_ns > 0);
}

static const struct showcase_figure figure = {
    .default_ = true,
    .outline = {SHOWCASE_OUTLINE_CIRCLE, .circle = {{1, -2}, 0.5}},
    .colours = {{false}, {true, SHOWCASE_COLOUR_DARK_BLUE}},
    .verdict = {true, .error = CAISSON_TOO_LARGE},
};

static void derived_types(void) {
    struct showcase_figure back;
    CHECK(showcase_describe(figure, text, 256, &length, &back, NULL) == CAISSON_OK);
    CHECK(said("Figure { default: true, outline: Circle { centre: Point { x: 1, y: -2 }, radius: 0.5 }, "
               "colours: [None, Some(DarkBlue)], verdict: Err(TooLarge) }"));
    CHECK(back.default_ && back.outline.tag == SHOWCASE_OUTLINE_CIRCLE);
    CHECK(back.outline.circle.centre.y == -2 && back.outline.circle.radius == 0.5);
    CHECK(!back.colours[0].is_some && back.colours[1].value == SHOWCASE_COLOUR_DARK_BLUE);
    CHECK(back.verdict.is_error && back.verdict.error == CAISSON_TOO_LARGE);

    struct showcase_option_handle handle = {true, 41};
    CHECK(showcase_next_handle(handle, &handle) == CAISSON_OK && handle.is_some && handle.value == 42);
    handle.is_some = false;
    CHECK(showcase_next_handle(handle, &handle) == CAISSON_OK && !handle.is_some);

    uint32_t quotient;
    struct showcase_error error;
    CHECK(showcase_divide(7, 2, &quotient, &error) == CAISSON_OK && quotient == 3);
    CHECK(showcase_divide(7, 0, &quotient, &error) == CAISSON_ERROR && quotient == 3);
    CHECK(error.tag == SHOWCASE_ERROR_BY_ZERO && error.by_zero.dividend == 7);
}

static bool is_refused_with(size_t offset, unsigned char byte) {
    struct showcase_figure damaged = figure;
    memcpy((char *)&damaged + offset, &byte, 1);
    return showcase_describe(damaged, text, 256, &length, NULL, NULL) == CAISSON_INVALID && !length;
}

static void values_that_rust_cannot_hold(void) {
    CHECK(!is_refused_with(offsetof(struct showcase_figure, default_), 0));
    CHECK(is_refused_with(offsetof(struct showcase_figure, default_), 2));
    CHECK(is_refused_with(offsetof(struct showcase_figure, outline.tag), 3));
    CHECK(is_refused_with(offsetof(struct showcase_figure, outline.tag) + 1, 1));
    CHECK(is_refused_with(offsetof(struct showcase_figure, colours[1].is_some), 2));
    CHECK(is_refused_with(offsetof(struct showcase_figure, verdict.error), CAISSON_OK));
    CHECK(showcase_numbers(0, 0, 0, false, 0xd800, NULL, 0, NULL, NULL) == CAISSON_INVALID);
    CHECK(showcase_count_characters("\xff", 1, NULL) == CAISSON_INVALID);
    CHECK(showcase_count_characters(NULL, 1, NULL) == CAISSON_INVALID);
    CHECK(showcase_count_characters("a", -1, NULL) == CAISSON_TOO_LARGE);

    int32_t words[5] = {0};
    struct showcase_point *point = (void *)words;
    CHECK(showcase_shift(point, 1, words + 2, 2, NULL, 0, NULL) == CAISSON_OK);
    CHECK(showcase_shift(point, 1, words + 1, 2, NULL, 0, NULL) == CAISSON_INVALID);
    CHECK(showcase_shift(point, 1, (void *)((char *)words + 9), 2, NULL, 0, NULL) == CAISSON_INVALID);
}

/* A compartment that crashes again soon after a restart is down for a while. */
static uint32_t count_once_up(void) {
    uint32_t count;
    while (legacy_count(&count) == CAISSON_CRASHED) usleep(1000);
    return count;
}

static void crashes(void) {
    size_t first_bytes, bytes;
    CHECK(legacy_hoard(&first_bytes) == CAISSON_OK && first_bytes > 1 << 20 && first_bytes < 2 << 20);
    CHECK(legacy_hoard(&bytes) == CAISSON_OK && bytes == 0);
    CHECK(count_once_up() == 12 && count_once_up() == 13);
    for (int how = LEGACY_FAILURE_ABORT; how <= LEGACY_FAILURE_NULL_POINTER; how++) {
        CHECK(legacy_fail(how) == CAISSON_CRASHED);
        CHECK(count_once_up() == 12);
    }
    CHECK(legacy_hoard(&bytes) == CAISSON_OK && bytes == first_bytes);

    struct showcase_error error;
    CHECK(showcase_crash(&error) == CAISSON_CRASHED);
    CHECK(error.tag == SHOWCASE_ERROR_FAULT && error.fault == CAISSON_CRASHED);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    if (strcmp(arguments[1], "types") == 0) {
        scalars_and_buffers();
        derived_types();
        values_that_rust_cannot_hold();
    } else if (strcmp(arguments[1], "library") == 0) {
        bool shared;
        errno = EDOM;
        CHECK(legacy_exercise() == CAISSON_OK && legacy_shares_locale(&shared) == CAISSON_OK);
        CHECK(errno == EDOM && MB_CUR_MAX == 1);
        puts(shared ? "one C library" : "two C libraries");
    } else {
        crashes();
    }
}
