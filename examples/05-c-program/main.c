/* A C program calls a Rust component through a header that the build generates. */
#include <caisson/stats.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    double samples[count];
    for (int index = 1; index < count; index++) samples[index - 1] = atof(arguments[index]);

    struct stats_option_summary summary;
    caisson_status status = stats_summarize(samples, count - 1, &summary);
    if (status != CAISSON_OK) {
        fprintf(stderr, "cannot summarize: %s\n", caisson_status_text(status));
        return 1;
    }
    if (summary.is_some)
        printf("mean %g, largest %g\n", summary.value.mean, summary.value.largest);
    else
        puts("no samples");
}
