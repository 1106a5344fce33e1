// Expands block-quantized rows, V weights to a thread: all of them, or the runs of rows that indices choose.
// K gives: T, V (1 or 8), Index (void for all rows), and as `blocks.h`.

template <class K> struct DequantizeArguments {
    View<2> out;  // Strides of the pick, the row in it, and the depth.
    WeightRows weights;
    const typename K::Index* indices;
    Fault* fault;
    Divisor row_runs, rows_per_pick;
    i32 size;
    u32 count;
};

template <class K> DEVICE void dequantize(const DequantizeArguments<K>& args) {
    await_inputs();
    u32 pick = blockIdx.x * K::THREADS + threadIdx.x;
    if (pick >= args.count) return;
    const i32 position = args.row_runs.split(pick) * K::V, row_in_pick = args.rows_per_pick.split(pick);
    i64 index = pick;
    if constexpr (!Same<typename K::Index, void>::value) index = args.indices[pick];
    Pack<f32, K::V> weights{};
    if (index >= -args.size && index < args.size) {
        const u32 row = (index < 0 ? index + args.size : index) * args.rows_per_pick.value + row_in_pick;
        const auto block = BlockScale<K>::read(args.weights, row, position);
        const u64 bit = (u64)position * K::BITS;
        const u32* words = (const u32*)(args.weights.codes + row * args.weights.row_bytes) + bit / 32;
        UNROLL for (int j = 0; j < K::V; j++) {
            const u32 word = words[j * K::BITS / 32] >> bit % 32;
            weights.at[j] = block.level(args.weights, word, j * K::BITS % 32) * value_of(block.scale);
        }
    } else {
        *args.fault = {index, args.size};
    }
    const Place<2> place{{(i32)pick, row_in_pick, position}};
    args.out.template write<K::V == 1 ? STRIDED : ADJACENT>(place, cast_all<typename K::T>(weights));
}
