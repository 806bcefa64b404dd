/* Calls the models "one" and "two" from four threads, and from a forked child unless it is given an
   argument. Then prints an error, and the results of each for the ids 0 to 49. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "one.h"
#include "two.h"

#define CHECK(holds) \
    if (!(holds)) fprintf(stderr, "line %d: %s\n", __LINE__, #holds), _exit(1)

enum { MOST = 400, WIDTH = 70 };
static int64_t ids[MOST];
static one_instance *one;
static two_instance *two;
static tensel_tensor expected[2];

static int run(int which, int64_t *data, int64_t count, tensel_tensor *output, tensel_error *error) {
    tensel_tensor input = {data, TENSEL_INT64, 1, {count}, NULL};
    return which ? two_run(two, &input, TWO_INPUTS, output, TWO_OUTPUTS, error)
                 : one_run(one, &input, ONE_INPUTS, output, ONE_OUTPUTS, error);
}

static void *call_often(void *start) {
    for (long turn = (long)start; turn < 40; turn += 4) {
        int which = turn / 4 % 2;
        int64_t count = turn * turn * 37 % MOST, wrong = 50;
        tensel_tensor output;
        CHECK(run(which, &wrong, 1, &output, NULL) == TENSEL_BAD_ARGUMENT && !output.data);
        CHECK(run(which, ids, count, &output, NULL) == TENSEL_OK && output.shape[0] == count);
        CHECK(!memcmp(output.data, expected[which].data, count * WIDTH * sizeof(float)));
        (which ? two_release : one_release)(&output);
    }
    return NULL;
}

int main(int argc, char **argv) {
    tensel_error error;
    if (one_open("one.weights", 3, &one, &error) || two_open("two.weights", 0, &two, &error)) {
        puts(error.message);
        return 3;
    }
    for (int index = 0; index < MOST; index++) ids[index] = index % 50;
    for (int which = 0; which < 2; which++) CHECK(!run(which, ids, MOST, &expected[which], &error));

    pthread_t callers[4];
    for (long turn = 0; turn < 4; turn++)
        pthread_create(&callers[turn], NULL, call_often, (void *)turn);
    if (argc < 2) {
        int status;
        if (!fork()) call_often(0), one_close(one), _exit(0);
        CHECK(wait(&status) > 0 && status == 0);
    }
    for (int index = 0; index < 4; index++) pthread_join(callers[index], NULL);

    tensel_tensor output;
    CHECK(run(0, (int64_t[]){1, 77}, 2, &output, &error));
    puts(error.message);
    one_close(one);
    two_close(two);
    for (int which = 0; which < 2; which++)
        for (int index = 0; index < 50 * WIDTH; index++)
            printf("%a ", ((float *)expected[which].data)[index]);
    one_release(&expected[0]);
    two_release(&expected[1]);
    return 0;
}
