/* Times an exported model: caller WEIGHTS THREADS SECONDS LEAST.

   It reads each input as its tensel_tensor, its size in bytes and its data. It writes each output,
   which must be float32, as its tensel_tensor and its data, and then each call's time as a double.
*/
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void take(void *place, size_t size) {
    if (fread(place, 1, size, stdin) != size) exit(1);
}

static tensel_error error;

static void check(int status) {
    if (status != TENSEL_OK) fprintf(stderr, "%s\n", error.message), exit(1);
}

int main(int argc, char **argv) {
    tensel_tensor inputs[MODEL_INPUTS], outputs[MODEL_OUTPUTS];
    for (tensel_tensor *input = inputs; input < inputs + MODEL_INPUTS; input++) {
        int64_t size;
        take(input, sizeof *input);
        take(&size, sizeof size);
        take(input->data = malloc(size), size);
    }
    model_instance *model;
    check(model_open(argv[1], atoi(argv[2]), &model, &error));
    check(model_run(model, inputs, MODEL_INPUTS, outputs, MODEL_OUTPUTS, &error));
    for (tensel_tensor *output = outputs; output < outputs + MODEL_OUTPUTS; output++) {
        int64_t count = 1;
        for (int axis = 0; axis < output->rank; axis++) count *= output->shape[axis];
        fwrite(output, sizeof *output, 1, stdout);
        fwrite(output->data, sizeof(float), count, stdout);
        model_release(output);
    }
    double deadline = now() + atof(argv[3]);
    for (int calls = 0; calls < atoi(argv[4]) || now() < deadline; calls++) {
        double start = now();
        check(model_run(model, inputs, MODEL_INPUTS, outputs, MODEL_OUTPUTS, &error));
        for (int index = 0; index < MODEL_OUTPUTS; index++) model_release(&outputs[index]);
        fwrite(&(double){now() - start}, sizeof(double), 1, stdout);
    }
    model_close(model);
    return 0;
}
