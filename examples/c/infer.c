/*
 * Runs a model through MegEngine Lite's C interface, on inputs of zeros, and prints each f32 output's largest value.
 *
 *   cargo build --release --workspace
 *   cc examples/c/infer.c -Ivendor -Ltarget/release -llite_shared -Wl,-rpath,target/release -o target/infer-c
 *   target/infer-c examples/models/digits.mge
 */
#include <stdio.h>
#include <stdlib.h>

#include "lite-c/ext_c.h"

static void check(int status) {
    if (status != 0) {
        fprintf(stderr, "error: %s\n", LITE_get_last_error());
        exit(1);
    }
}

static void print_largest(const char* name, LiteTensor tensor) {
    LiteLayout layout;
    size_t bytes, best = 0;
    void* memory;
    check(LITE_get_tensor_layout(tensor, &layout));
    check(LITE_get_tensor_total_size_in_byte(tensor, &bytes));
    check(LITE_get_tensor_memory(tensor, &memory));
    if (layout.data_type != LITE_FLOAT || bytes == 0) {
        printf("%s: %zu bytes\n", name, bytes);
        return;
    }
    const float* values = memory;
    size_t count = bytes / sizeof *values;
    for (size_t i = 1; i < count; i++) {
        if (values[i] > values[best]) best = i;
    }
    printf("%s: %zu values, the largest is %.3f at %zu\n", name, count, values[best], best);
}

int main(int argc, char** argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s MODEL\n", argv[0]);
        return 2;
    }

    /* This choice of device is the only extension here. Without it, the program also runs on upstream's library. */
    LiteConfig config = *default_config();
    config.device_type = (LiteDeviceType)LITE_EXT_AUTO;

    LiteNetwork network;
    check(LITE_make_network_config(&network, config));
    check(LITE_load_model_from_path(network, argv[1]));

    const char* name;
    LiteTensor tensor;
    size_t count;
    check(LITE_get_all_input_name(network, &count, NULL));
    for (size_t i = 0; i < count; i++) {
        check(LITE_get_input_name(network, i, &name));
        check(LITE_get_io_tensor(network, name, LITE_INPUT, &tensor));
        /* A real program writes through LITE_get_tensor_memory, or lends its own memory by LITE_reset_tensor. */
        check(LITE_tensor_fill_zero(tensor));
    }

    check(LITE_forward(network));
    check(LITE_wait(network));

    check(LITE_get_all_output_name(network, &count, NULL));
    for (size_t i = 0; i < count; i++) {
        check(LITE_get_output_name(network, i, &name));
        check(LITE_get_io_tensor(network, name, LITE_OUTPUT, &tensor));
        print_largest(name, tensor);
    }

    check(LITE_destroy_network(network));
    return 0;
}
