// One pass of a stable merge sort of the positions in each dense row. Every thread counts the elements that precede
// its own: the first pass (no `from`) among a run of neighbours, later ones in the sorted run that its own merges
// with. Only the first `kept` of each sorted run are written, side by side. K gives: T, DESCENDING.

template <class K> struct ArgsortArguments {
    i64* to;
    const i64* from;
    const typename K::T* values;
    Divisor from_width;
    u32 count, run, kept, to_width, values_width;
};

template <class K> DEVICE void argsort(const ArgsortArguments<K>& args) {
    await_inputs();
    const u32 element = blockIdx.x * K::THREADS + threadIdx.x;
    if (element >= args.count) return;
    u32 row = element;
    const u32 at = args.from_width.split(row), width = args.from_width.value, start = element - at;
    const u32 own = args.from ? args.from[element] : at;
    const typename K::T* values = args.values + row * args.values_width;
    const auto value = value_of(values[own]);
    auto precedes = [&](u32 other) {
        auto below = [](auto a, auto b) { return a < b || (a == a && b != b); };
        const auto rival = value_of(values[other]);
        bool before = K::DESCENDING ? below(value, rival) : below(rival, value);
        bool after = K::DESCENDING ? below(rival, value) : below(value, rival);
        return before || (!after && other < own);
    };

    const u32 run_start = at & ~(args.run - 1);
    u32 sorted_run = at / args.run, rank = 0;
    if (!args.from) {
        for (u32 other = run_start; other < lesser(run_start + args.run, width); other++) rank += precedes(other);
    } else {
        const u32 sibling = lesser(run_start ^ args.run, width);
        u32 low = sibling;
        for (u32 high = lesser(sibling + args.run, width); low < high;) {
            u32 middle = (low + high) / 2;
            if (precedes(args.from[start + middle])) low = middle + 1;
            else high = middle;
        }
        sorted_run /= 2;
        rank = (at - run_start) + (low - sibling);
    }
    if (rank < args.kept) args.to[row * args.to_width + sorted_run * args.kept + rank] = own;
}
