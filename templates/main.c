/* The application. It calls a component through a header that the build generates;
   `caisson headers include` writes a copy for your editor. */
#include <caisson/words.h>
#include <stdio.h>
#include <string.h>

int main(int count, char **arguments) {
    const char *text = count > 1 ? arguments[1] : "walls that hold";
    struct words_counts counts;
    caisson_status status = words_count(text, strlen(text), &counts);
    if (status != CAISSON_OK) {
        fprintf(stderr, "cannot count: %s\n", caisson_status_text(status));
        return 1;
    }
    printf("%zu words, the longest of %zu letters\n", counts.words, counts.longest);
    return 0;
}
