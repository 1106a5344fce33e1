/* Drives liblite_shared.so as C clients do, mistakes included. Run by .ci/checks/c-library with linear.mge. */
#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "lite-c/ext_c.h"

#define GOOD(call) assert((call) == 0 || !fprintf(stderr, "%s\n", LITE_get_last_error()))
#define REFUSED(call) (LITE_clear_last_error(), assert((call) == -1 && LITE_get_last_error()[0]))

static const char* model;

static LiteLayout matrix(size_t rows, size_t columns) {
    return (LiteLayout){{rows, columns}, 2, LITE_FLOAT};
}

static LiteTensor make(LiteLayout layout) {
    LiteTensor tensor;
    GOOD(LITE_make_tensor((LiteTensorDesc){0, layout, LITE_CPU, 0}, &tensor));
    return tensor;
}

static LiteNetwork load(LiteConfig config, LiteTensor* x, LiteTensor* y) {
    LiteNetwork network;
    GOOD(LITE_make_network_config(&network, config));
    GOOD(LITE_load_model_from_path(network, model));
    GOOD(LITE_get_io_tensor(network, "x", LITE_IO, x));
    GOOD(LITE_get_io_tensor(network, "y", LITE_IO, y));
    return network;
}

static float* values(LiteTensor tensor) {
    void* memory;
    GOOD(LITE_get_tensor_memory(tensor, &memory));
    return memory;
}

static void run(LiteNetwork network) {
    GOOD(LITE_forward(network));
    GOOD(LITE_wait(network));
}

static void dead_handles_are_errors_and_never_hit_a_newer_object(void) {
    LiteTensor x, y, dead = make(matrix(1, 2));
    LiteNetwork network = load(*default_config(), &x, &y);
    GOOD(LITE_destroy_tensor(dead));
    GOOD(LITE_destroy_tensor(x));
    run(network);
    REFUSED(LITE_forward(x));
    REFUSED(LITE_tensor_fill_zero(network));
    GOOD(LITE_destroy_network(network));

    LiteTensor newer = make(matrix(1, 2));
    GOOD(LITE_destroy_tensor(dead));
    GOOD(LITE_destroy_tensor(x));
    GOOD(LITE_destroy_network(network));
    REFUSED(LITE_forward(network));
    REFUSED(LITE_tensor_fill_zero(y));
    REFUSED(LITE_tensor_copy(newer, dead));
    GOOD(LITE_tensor_fill_zero(newer));
    GOOD(LITE_destroy_tensor(newer));
}

static void bad_arguments_are_errors(void) {
    LiteTensor x, y, part;
    LiteNetwork network = load(*default_config(), &x, &y);
    float two[2];
    REFUSED(LITE_get_io_tensor(network, NULL, LITE_IO, &x));
    REFUSED(LITE_get_io_tensor(network, "x", LITE_IO, NULL));
    REFUSED(LITE_get_io_tensor(network, "x", LITE_OUTPUT, &x));
    REFUSED(LITE_get_input_name(network, 1, &(const char*){0}));
    REFUSED(LITE_load_model_from_path(network, model));
    REFUSED(LITE_shared_weight_with_network(network, network));
    REFUSED(LITE_share_runtime_memroy(network, network));
    REFUSED(LITE_set_tensor_layout(x, (LiteLayout){{1}, 8, LITE_FLOAT}));
    REFUSED(LITE_set_tensor_layout(x, (LiteLayout){{1}, 1, 99}));
    REFUSED(LITE_set_tensor_layout(x, matrix(SIZE_MAX, 2)));
    REFUSED(LITE_reset_tensor_memory(x, two, sizeof two - 1));
    REFUSED(LITE_reset_tensor_memory(x, NULL, sizeof two));
    REFUSED(LITE_reset_tensor(x, matrix(1, 1), (char*)two + 1));
    REFUSED(LITE_tensor_reshape(x, (int[]){-1, -1}, 2));
    REFUSED(LITE_tensor_reshape(x, (int[]){2}, -1));
    REFUSED(LITE_tensor_slice(x, (size_t[]){0}, (size_t[]){2}, NULL, 1, &part));
    REFUSED(LITE_get_tensor_memory_with_index(x, (size_t[]){0, 2}, 2, &(void*){0}));
    REFUSED(LITE_tensor_concat((LiteTensor[]){x, y}, 2, 0, LITE_DEVICE_DEFAULT, -1, &part));
    GOOD(LITE_tensor_copy(x, x));

    GOOD(LITE_set_tensor_layout(x, matrix(1, 5)));
    REFUSED(LITE_forward(network));
    GOOD(LITE_set_tensor_layout(x, matrix(1, 2)));
    run(network);
    GOOD(LITE_destroy_network(network));
}

static void* fail_on_another_thread(void* unused) {
    assert(LITE_get_last_error_code() == OK);
    REFUSED(LITE_wait(NULL));
    return unused;
}

static void each_thread_keeps_its_error(void) {
    REFUSED(LITE_tensor_fill_zero(NULL));
    const char* text = LITE_get_last_error();
    pthread_t thread;
    assert(pthread_create(&thread, NULL, fail_on_another_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
    GOOD(LITE_try_coalesce_all_free_memory());
    assert(strcmp(text, "the tensor is null") == 0 && LITE_get_last_error_code() == LITE_INTERNAL_ERROR);
}

static void outputs_stay_in_place_and_may_overlap_inputs(void) {
    LiteTensor x, y;
    LiteNetwork network = load(*default_config(), &x, &y);
    float* before = values(y);
    memcpy(values(x), (float[]){1, 2}, 2 * sizeof(float));
    run(network);
    assert(values(y) == before && before[2] == 3);

    float both[6] = {1, 2, 3, 4};
    GOOD(LITE_reset_tensor(x, matrix(2, 2), both));
    GOOD(LITE_reset_tensor(y, matrix(2, 3), both));
    run(network);
    assert(memcmp(both, (float[]){1, 2, 3, 3, 4, 7}, sizeof both) == 0);
    GOOD(LITE_destroy_network(network));

    LiteConfig config = *default_config();
    config.options.force_output_use_user_specified_memory = 1;
    network = load(config, &x, &y);
    GOOD(LITE_reset_tensor(x, matrix(2, 2), both));
    GOOD(LITE_reset_tensor(y, matrix(1, 2), both + 4));
    REFUSED(LITE_ext_run(network));
    GOOD(LITE_destroy_network(network));
}

static void a_slice_with_gaps_is_a_valid_input(void) {
    LiteTensor x, y, columns, whole = make(matrix(2, 3));
    LiteNetwork network = load(*default_config(), &x, &y);
    memcpy(values(whole), (float[]){1, 9, 2, 3, 9, 4}, 6 * sizeof(float));
    GOOD(LITE_tensor_slice(whole, (size_t[]){0, 0}, (size_t[]){2, 3}, (size_t[]){1, 2}, 2, &columns));
    GOOD(LITE_tensor_share_memory_with(x, columns));
    GOOD(LITE_destroy_tensor(whole));
    GOOD(LITE_destroy_tensor(columns));
    run(network);
    assert(values(y)[2] == 3 && values(y)[5] == 7);
    GOOD(LITE_destroy_network(network));
}

static void memory_can_be_shared_before_either_network_is_loaded(void) {
    LiteNetwork networks[2];
    for (int i = 0; i < 2; i++) GOOD(LITE_make_default_network(&networks[i]));
    GOOD(LITE_share_runtime_memroy(networks[1], networks[0]));
    for (int i = 0; i < 2; i++) {
        GOOD(LITE_load_model_from_path(networks[i], model));
        run(networks[i]);
        GOOD(LITE_destroy_network(networks[i]));
    }
}

static int count_call(void* calls) {
    return ++*(atomic_int*)calls;
}

static void destroying_waits_for_async_runs(void) {
    LiteTensor x, y;
    atomic_int calls = 0;
    LiteNetwork network = load(*default_config(), &x, &y);
    GOOD(LITE_set_async_callback_with_userdata(network, count_call, &calls));
    run(network);
    GOOD(LITE_forward(network));
    GOOD(LITE_forward(network));
    GOOD(LITE_destroy_network(network));
    assert(calls == 3);
}

int main(int argc, char** argv) {
    assert(argc == 2);
    model = argv[1];
    dead_handles_are_errors_and_never_hit_a_newer_object();
    bad_arguments_are_errors();
    each_thread_keeps_its_error();
    outputs_stay_in_place_and_may_overlap_inputs();
    a_slice_with_gaps_is_a_valid_input();
    memory_can_be_shared_before_either_network_is_loaded();
    destroying_waits_for_async_runs();
    return 0;
}
