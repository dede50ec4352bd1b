/* Embeds a sentence with all-MiniLM-L6-v2, or with any encoder that takes BERT's inputs.
 *
 *   tilewright compile model.onnx --emit library -o libencoder.so
 *   cc embed.c -I. -L. -lencoder -Wl,-rpath,'$ORIGIN' -o embed
 *   ./embed 101 7592 2088 102
 *
 * The arguments are token ids. It prints the mean of the tokens' hidden states.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libencoder.h"

int main(int argc, char **argv) {
    const int64_t length = argc - 1;
    if (length < 1) {
        fprintf(stderr, "usage: %s TOKEN_ID...\n", argv[0]);
        return 2;
    }
    int64_t ids[length], ones[length], zeros[length];
    for (int64_t i = 0; i < length; i++) {
        ids[i] = atoll(argv[i + 1]);
        ones[i] = 1;
        zeros[i] = 0;
    }

    tilewright_tensor inputs[ENCODER_INPUTS], outputs[ENCODER_OUTPUTS];
    for (int i = 0; i < ENCODER_INPUTS; i++) {
        const char *name = encoder_inputs[i].name;
        int64_t *data = !strcmp(name, "input_ids")        ? ids
                        : !strcmp(name, "attention_mask") ? ones
                                                          : zeros;
        inputs[i] = (tilewright_tensor){data, TILEWRIGHT_INT64, 2, {1, length}};
    }

    const char *message;
    if (encoder_run(inputs, outputs, &message) != TILEWRIGHT_OK) {
        fprintf(stderr, "%s\n", message);
        return 1;
    }

    const float *hidden = outputs[0].data;
    const int64_t width = outputs[0].shape[2];
    for (int64_t j = 0; j < width; j++) {
        double sum = 0;
        for (int64_t i = 0; i < length; i++) sum += hidden[i * width + j];
        printf("%.7g\n", sum / length);
    }
    for (int i = 0; i < ENCODER_OUTPUTS; i++) free(outputs[i].data);
    return 0;
}
