// Finds where points lie in the first AXES axes of a tensor, from one index tensor for each. K gives: Index, AXES, RANK.

template <class K> struct IndexedPoints {
    View<K::RANK> indices[K::AXES];
    Fault* fault;
    Rows<K::RANK> rows;
    Divisor columns;
    i32 sizes[K::AXES];

    // Row-major, or -1 once an index is reported.
    DEVICE i32 position(u32 point) const {
        const i32 column = columns.split(point);
        const Place<K::RANK> place = rows.locate(point, column);
        i32 flat = 0;
        UNROLL for (int axis = 0; axis < K::AXES; axis++) {
            const i32 along = checked_index(*indices[axis].template find<typename K::Index>(place), sizes[axis], fault);
            if (along < 0) return -1;
            flat = flat * sizes[axis] + along;
        }
        return flat;
    }
};

// Copies the dense row at each point, V elements to a thread. K also gives: T, V.
template <class K> struct GatherNdArguments {
    IndexedPoints<K> points;
    typename K::T* out;
    const typename K::T* data;
    Divisor row_runs;
    u32 count;
};

template <class K> DEVICE void gather_nd(const GatherNdArguments<K>& args) {
    await_inputs();
    const u32 run = blockIdx.x * K::THREADS + threadIdx.x;
    if (run >= args.count) return;
    u32 point = run;
    const i32 column = args.row_runs.split(point), position = args.points.position(point);
    Pack<typename K::T, K::V> values{};
    if (position >= 0) values = load<K::V>(args.data + (position * args.row_runs.value + column) * K::V);
    store(args.out + run * K::V, values);
}

// Writes each point's position.
template <class K> struct PositionsArguments {
    IndexedPoints<K> points;
    i32* out;
    u32 count;
};

template <class K> DEVICE void positions(const PositionsArguments<K>& args) {
    await_inputs();
    const u32 point = blockIdx.x * K::THREADS + threadIdx.x;
    if (point < args.count) args.out[point] = args.points.position(point);
}
