// Normalisation and softmax along the columns. LANES threads share a row, and each keeps RUNS runs of V elements in
// registers, so that the row is read once. With RUNS = 0, for rows too long for that, each pass reads it again.
// K gives: T, V, LANES, RUNS, RANK, RESIDUAL; Parameter, CENTRE, READS_EARLY for `norm`; LOG for `softmax`.

template <class K> struct RowArguments {
    View<K::RANK> out, in, residual;
    const char *scale, *bias;
    f64 epsilon;
    Rows<K::RANK> rows;
    u32 row_count;
    i32 width;
};

template <class K> struct Row {
    typedef typename K::T T;
    typedef Value<T> Real;
    typedef Pack<Real, K::V> Run;
    static constexpr Columns COLUMNS = K::V == 1 ? STRIDED : ADJACENT;
    const RowArguments<K>& args;
    u32 number;
    Place<K::RANK> start;
    Run held[K::RUNS ? K::RUNS : 1];

    static DEVICE i32 column(int run) { return (run * K::LANES + threadIdx.x % K::LANES) * K::V; }

    // Threads past the last row repeat it, as they must still take part in shuffles and barriers.
    DEVICE explicit Row(const RowArguments<K>& arguments) : args(arguments) {
        number = blockIdx.x * (K::THREADS / K::LANES) + threadIdx.x / K::LANES;
        start = args.rows.locate(lesser(number, args.row_count - 1), 0);
        UNROLL for (int run = 0; run < K::RUNS; run++) held[run] = read(lesser(column(run), args.width - K::V));
    }

    DEVICE Place<K::RANK> at(i32 column) const {
        Place<K::RANK> place = start;
        place.at[K::RANK] = column;
        return place;
    }

    DEVICE Run read(i32 column) const {
        Run values = cast_all<Real>(args.in.template read<T, K::V, COLUMNS>(at(column)));
        if constexpr (K::RESIDUAL) {
            auto residual = args.residual.template read<T, K::V, COLUMNS>(at(column));
            UNROLL for (int j = 0; j < K::V; j++) values.at[j] += value_of(residual.at[j]);
        }
        return values;
    }

    template <class Visitor> DEVICE void visit(Visitor visitor) const {
        if constexpr (K::RUNS > 0) {
            UNROLL for (int run = 0; run < K::RUNS; run++) {
                if (column(run) < args.width) visitor(held[run], run);
            }
        } else {
            for (int run = 0; (u32)column(run) < (u32)args.width; run++) visitor(read(column(run)), run);
        }
    }

    // Folds `term` of every element of the row. All of the block's threads must call it.
    template <class Fold, class Term> DEVICE Real fold(Term term) const {
        Real total = Fold::empty();
        visit([&](const Run& values, int) {
            UNROLL for (int j = 0; j < K::V; j++) total = Fold::join(total, term(values.at[j]));
        });
        UNROLL for (int mask = 1; mask < K::LANES && mask < WAVE; mask *= 2) {
            total = Fold::join(total, shuffle_xor(total, mask));
        }
        if constexpr (K::LANES > WAVE) {
            static_assert(K::LANES == K::THREADS, "a row of several waves has the block to itself");
            __shared__ Real waves[K::LANES / WAVE];  // One for each call, since each has its own `Term`.
            if (threadIdx.x % WAVE == 0) waves[threadIdx.x / WAVE] = total;
            __syncthreads();
            total = waves[0];
            UNROLL for (int wave = 1; wave < K::LANES / WAVE; wave++) total = Fold::join(total, waves[wave]);
        }
        return total;
    }

    DEVICE void write(int run, const Run& values) const {
        if (number < args.row_count) args.out.template write<COLUMNS>(at(column(run)), cast_all<T>(values));
    }
};

template <class K> DEVICE void norm(const RowArguments<K>& args) {
    typedef typename Row<K>::Real Real;
    typedef typename K::Parameter Parameter;
    struct Affine { Pack<Parameter, K::V> scale, bias; };
    auto affine = [&](int run) {
        i32 column = lesser(Row<K>::column(run), args.width - K::V);
        return Affine{load<K::V>((const Parameter*)args.scale + column),
            load<K::V>((const Parameter*)args.bias + column)};
    };
    Affine early[K::READS_EARLY ? K::RUNS : 1];
    if constexpr (K::READS_EARLY) {
        UNROLL for (int run = 0; run < K::RUNS; run++) early[run] = affine(run);
    }
    await_inputs();

    const Row<K> row(args);
    Real mean = 0;
    if constexpr (K::CENTRE) mean = row.template fold<FoldSum<Real>>([](Real x) { return x; }) / args.width;
    Real variance = row.template fold<FoldSum<Real>>([&](Real x) { return (x - mean) * (x - mean); }) / args.width;
    const Real gain = quick_reciprocal(mode_sqrt(variance + (Real)args.epsilon));
    row.visit([&](typename Row<K>::Run values, int run) {
        const Affine own = K::READS_EARLY ? early[run] : affine(run);
        UNROLL for (int j = 0; j < K::V; j++) {
            values.at[j] = (values.at[j] - mean) * gain * cast<Real>(own.scale.at[j]) + cast<Real>(own.bias.at[j]);
        }
        row.write(run, values);
    });
}

template <class K> DEVICE void softmax(const RowArguments<K>& args) {
    typedef typename Row<K>::Real Real;
    await_inputs();
    const Row<K> row(args);
    const Real top = row.template fold<FoldMax<Real>>([](Real x) { return x; });
    const Real total = row.template fold<FoldSum<Real>>([&](Real x) { return quick_exp(x - top); });
    const Real factor = K::LOG ? mode_log(total) : 1 / total;
    row.visit([&](typename Row<K>::Run values, int run) {
        UNROLL for (int j = 0; j < K::V; j++) {
            values.at[j] = K::LOG ? values.at[j] - top - factor : quick_exp(values.at[j] - top) * factor;
        }
        row.write(run, values);
    });
}
