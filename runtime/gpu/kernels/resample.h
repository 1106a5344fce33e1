// Weighted sums of elements along the middle axis of dense data, V columns to a thread. K gives: T, Weight, V.

template <class K> struct ResampleArguments {
    typename K::T* out;
    const typename K::T* data;
    const i64* starts;
    const typename K::Weight* weights;
    u64 step;
    Divisor row_runs, rows;
    i32 size, taps;
    u32 count;
};

template <class K> DEVICE void resample(const ResampleArguments<K>& args) {
    typedef typename K::Weight Weight;
    await_inputs();
    const u32 run = blockIdx.x * K::THREADS + threadIdx.x;
    if (run >= args.count) return;
    u32 block = run;
    const i32 column = args.row_runs.split(block), row = args.rows.split(block);
    u64 position = args.starts[row];
    Pack<Weight, K::V> totals{};
    for (i32 tap = 0; tap < args.taps; tap++, position += args.step) {
        const Weight weight = args.weights[row * args.taps + tap];
        if (weight == 0) continue;
        const u32 source = greater<i64>(0, lesser<i64>(position, args.size - 1));
        const auto values = load<K::V>(args.data + ((block * args.size + source) * args.row_runs.value + column) * K::V);
        UNROLL for (int j = 0; j < K::V; j++) {
            totals.at[j] = mode_add(totals.at[j], mode_mul(cast<Weight>(values.at[j]), weight));
        }
    }
    store(args.out + run * K::V, cast_all<typename K::T>(totals));
}
