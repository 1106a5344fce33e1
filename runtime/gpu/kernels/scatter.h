// Combines rows of updates into a copy of the data; all are dense. `order` sorts the targets and is stable, so a
// thread finds the updates of its element side by side and in order, and needs no atomics. K gives: T, Fold.

template <class K> struct ScatterArguments {
    typename K::T* out;
    const typename K::T *data, *updates;
    const i32* targets;  // -1 for an update that goes nowhere.
    const i64* order;
    Divisor width;
    u32 count, update_count;
};

template <class K> DEVICE void scatter(const ScatterArguments<K>& args) {
    await_inputs();
    const u32 element = blockIdx.x * K::THREADS + threadIdx.x;
    if (element >= args.count) return;
    auto target = [&](u32 rank) { return args.targets[args.order[rank]]; };
    u32 row = element, low = 0;
    const i32 column = args.width.split(row);
    for (u32 high = args.update_count; low < high;) {
        u32 middle = (low + high) / 2;
        if (target(middle) < (i32)row) low = middle + 1;
        else high = middle;
    }
    auto value = value_of(args.data[element]);
    for (; low < args.update_count && target(low) == (i32)row; low++) {
        value = K::Fold::join(value, value_of(args.updates[args.order[low] * args.width.value + column]));
    }
    args.out[element] = cast<typename K::T>(value);
}
