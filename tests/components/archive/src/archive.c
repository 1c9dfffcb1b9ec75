// Uses each call of the header, and returns the line of the first surprise.

#include <caisson-protected.h>

#define EXPECT(condition) \
    if (!(condition)) return __LINE__

CAISSON_DECLARE(uint8_t[4], once, CAISSON_WRITE_ONCE);
CAISSON_DECLARE(uint8_t, level, CAISSON_OWN_POLICY("rising"));
CAISSON_DECLARE(uint8_t, noted, CAISSON_WRITE_LOGGED);

uint64_t regions_in_c(void) {
    EXPECT(caisson_region_write(CAISSON_REGION(once), 1, "ab", 2) == 0 && (*once)[2] == 'b');
    EXPECT(caisson_region_write(CAISSON_REGION(once), 2, "c", 1) == CAISSON_REGION_DENIED);
    EXPECT(caisson_region_write(CAISSON_REGION(level), 0, "b", 1) == 0);
    EXPECT(caisson_region_write(CAISSON_REGION(level), 0, "a", 1) == CAISSON_REGION_DENIED);
    EXPECT(caisson_region_write(CAISSON_REGION(noted), 0, "a", 1) == 0);
    EXPECT(*level == 'b' && *noted == 'a');

    caisson_region region;
    const volatile void *start;
    struct caisson_shape small = {2, CAISSON_APPEND_ONLY}, large = {1 << 20, CAISSON_ANY};
    EXPECT(caisson_region_allocate(large, &region, &start) == CAISSON_REGION_NO_ROOM);
    EXPECT(caisson_region_allocate(small, &region, &start) == 0);
    EXPECT(caisson_region_write(region, CAISSON_TAIL, "x", 1) == 0);
    EXPECT(caisson_region_write(region, CAISSON_TAIL, "y", 1) == 0);
    EXPECT(((const volatile char *)start)[1] == 'y');
    EXPECT(caisson_region_free(region) == 0);
    EXPECT(caisson_region_free(region) == CAISSON_REGION_INVALID);
    return 0;
}
