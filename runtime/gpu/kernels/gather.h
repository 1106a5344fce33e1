// Copies the slices that indices choose, V elements to a thread. The views all have the output's shape: `data` with
// stride 0 where the indices vary. K gives: T, Index, V, RANK.

template <class K> struct GatherArguments {
    View<K::RANK> out, data, indices;
    Fault* fault;
    Rows<K::RANK> rows;
    Divisor row_runs;
    i32 size, axis_stride;
    u32 count;
};

template <class K> DEVICE void gather(const GatherArguments<K>& args) {
    constexpr Columns COLUMNS = K::V == 1 ? STRIDED : ADJACENT;
    await_inputs();
    u32 row = blockIdx.x * K::THREADS + threadIdx.x;
    if (row >= args.count) return;
    const i32 column = args.row_runs.split(row) * K::V;
    const Place<K::RANK> place = args.rows.locate(row, column);
    const i64 index = *args.indices.template find<typename K::Index>(place);
    Pack<typename K::T, K::V> values{};
    if (index >= -args.size && index < args.size) {
        auto data = args.data;
        data.data += (index < 0 ? index + args.size : index) * args.axis_stride * sizeof(typename K::T);
        values = data.template read<typename K::T, K::V, COLUMNS>(place);
    } else {
        *args.fault = {index, args.size};
    }
    args.out.template write<COLUMNS>(place, values);
}
