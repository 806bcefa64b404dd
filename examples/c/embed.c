/* Embeds token ids with MiniLM, in a process that has no Python.

   tensel export model.onnx -o minilm
   cc examples/c/embed.c -Iminilm -Lminilm -lmodel -Wl,-rpath,"$PWD/minilm" -o embed
   ./embed minilm/model.weights 101 7592 2088 102
*/
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static tensel_tensor row_of(int64_t *numbers, int64_t count) {
    return (tensel_tensor){.data = numbers, .dtype = TENSEL_INT64, .rank = 2, .shape = {1, count}};
}

/* Prints the mean of the tokens' vectors. */
static void print_mean(const tensel_tensor *vectors) {
    const float *values = vectors->data;
    int64_t length = vectors->shape[1], width = vectors->shape[2];
    for (int64_t column = 0; column < width; column++) {
        double sum = 0;
        for (int64_t token = 0; token < length; token++) sum += values[token * width + column];
        printf("%.9g\n", sum / length);
    }
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fprintf(stderr, "usage: %s WEIGHTS TOKEN...\n", argv[0]);
        return 2;
    }
    int length = argc - 2;
    int64_t ids[length], mask[length], types[length];
    for (int token = 0; token < length; token++) {
        ids[token] = atoll(argv[token + 2]);
        mask[token] = 1;
        types[token] = 0;
    }
    tensel_tensor inputs[MODEL_INPUTS], outputs[MODEL_OUTPUTS];
    inputs[MODEL_INPUT_INPUT_IDS] = row_of(ids, length);
    inputs[MODEL_INPUT_ATTENTION_MASK] = row_of(mask, length);
    inputs[MODEL_INPUT_TOKEN_TYPE_IDS] = row_of(types, length);

    model_instance *model;
    tensel_error error;
    int status = model_open(argv[1], 0, &model, &error);
    if (status == TENSEL_OK) {
        status = model_run(model, inputs, MODEL_INPUTS, outputs, MODEL_OUTPUTS, &error);
        model_close(model);
    }
    if (status != TENSEL_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    print_mean(&outputs[0]);
    model_release(&outputs[0]);
    return 0;
}
