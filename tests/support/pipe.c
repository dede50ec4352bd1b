/* Runs a model of fixed shapes on raw inputs from stdin, from several threads at once, and writes
 * the raw outputs to stdout. It fails if two runs differ. */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libmodel.h"

enum { CALLERS = 4, ROUNDS = 3 };

static tilewright_tensor inputs[MODEL_INPUTS], first[MODEL_OUTPUTS];

static size_t bytes(const tilewright_tensor *tensor) {
    static const size_t sizes[] = {0, 1, 1, 1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};
    size_t count = sizes[tensor->dtype];
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    return count;
}

static void run(tilewright_tensor *outputs) {
    const char *message;
    tilewright_status status = model_run(inputs, outputs, &message);
    if (status != TILEWRIGHT_OK) {
        fputs(message, stderr);
        exit(status);
    }
}

static void *repeat(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        tilewright_tensor outputs[MODEL_OUTPUTS];
        run(outputs);
        for (int i = 0; i < MODEL_OUTPUTS; i++) {
            if (memcmp(outputs[i].data, first[i].data, bytes(&first[i]))) exit(100);
            free(outputs[i].data);
        }
        model_release();
    }
    return unused;
}

int main(void) {
    for (int i = 0; i < MODEL_INPUTS; i++) {
        inputs[i].dtype = model_inputs[i].dtype;
        inputs[i].rank = model_inputs[i].rank;
        memcpy(inputs[i].shape, model_inputs[i].shape, sizeof inputs[i].shape);
        inputs[i].data = malloc(bytes(&inputs[i]));
        if (fread(inputs[i].data, bytes(&inputs[i]), 1, stdin) != 1) return 101;
    }
    model_set_threads(1);
    run(first);
    model_set_threads(3);
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) pthread_create(&callers[i], NULL, repeat, NULL);
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    for (int i = 0; i < MODEL_OUTPUTS; i++) fwrite(first[i].data, bytes(&first[i]), 1, stdout);
    return 0;
}
