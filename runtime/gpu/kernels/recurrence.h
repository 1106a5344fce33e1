// All the trips of a recurrent layer in one launch, with a cluster of CLUSTER blocks for each entry of the batch.
//
// What the loop writes is *local*: every block has a copy in shared memory, for odd trips and for even ones. Each block
// does all the maps. Of a product it does some columns, and gives those to the others.
// K gives: Steps, STATES, CLUSTER, LOCAL_BYTES (of one copy), and HOLDS_WEIGHTS (whether they too are in shared memory).

// One row of an operand. The strides are in bytes.
struct LoopOperand {
    char* data;  // On the first trip. Null if it is only local.
    i32 batch_stride, trip_stride, trip_mask, column_stride;
    i32 local, parity;  // Where its local copy starts, and which copy the first trip takes.
};

template <class K> struct Trip {
    char* shared;
    i32 number;

    static DEVICE u32 block() { return blockIdx.x % K::CLUSTER; }
    DEVICE char* local(const LoopOperand& operand) const {
        return shared + (number + operand.parity) % 2u * K::LOCAL_BYTES + operand.local;
    }
    DEVICE char* global(const LoopOperand& operand) const {
        const i64 batch = blockIdx.x / K::CLUSTER;
        return operand.data + batch * operand.batch_stride + (i64)(number & operand.trip_mask) * operand.trip_stride;
    }
};

// Stands for the views of an expression's inputs. LOCAL has a bit for each that is local.
template <class K, u32 LOCAL> struct TripViews {
    struct Row {
        const char* first;
        i32 stride;
        template <class T, int V, Columns, u32> DEVICE Pack<T, V> read(const Place<1>& place) const {
            return {*(const T*)(first + place.at[1] * stride)};
        }
    };
    const LoopOperand* inputs;
    Trip<K> trip;

    DEVICE Row operator[](int i) const {
        return {LOCAL >> i & 1 ? trip.local(inputs[i]) : trip.global(inputs[i]), inputs[i].column_stride};
    }
};

template <class E, u32 LOCAL> struct MapStep {
    typedef typename E::Out Out;
    LoopOperand out, inputs[E::OPERANDS ? E::OPERANDS : 1];
    u64 scalars[E::SCALARS ? E::SCALARS : 1];
    i32 columns;

    template <class K> DEVICE typename E::Inputs read(Trip<K> trip, i32 column) const {
        return E::read(TripViews<K, LOCAL>{inputs, trip}, Place<1>{{0, column}});
    }
    template <class K> DEVICE void write(Trip<K> trip, i32 column, Out value) const {
        if (out.data) *(Out*)(trip.global(out) + column * out.column_stride) = value;
    }

    template <class K> DEVICE void prepare(char*) const {}
    template <class K> DEVICE void run(Trip<K> trip) const {
        ROLLED for (i32 column = threadIdx.x; column < columns; column += K::THREADS) {
            const Out value = cast<Out>(E::evaluate(read(trip, column), 0, scalars, 0));
            *(Out*)(trip.local(out) + column * out.column_stride) = value;
            if (trip.block() == 0) write(trip, column, value);
        }
        __syncthreads();
    }
};

// A team of LANES threads takes TOGETHER columns in each round.
template <class E, u32 LOCAL, class T, bool PAIRED> struct ProductStep {
    static constexpr int LANES = 8, TOGETHER = 2, V = 16 / sizeof(T);
    typedef typename E::Out Out;
    MapStep<E, LOCAL> epilogue;
    LoopOperand left;
    const char* weights;
    i32 row_bytes, chunks, columns_per_block, held_at;

    // `place` is where this thread keeps a chunk, or would.
    template <class K, class Start, class Visit, class Finish> DEVICE void walk(Start start, Visit visit, Finish finish) const {
        const i32 first = Trip<K>::block() * columns_per_block, end = lesser(first + columns_per_block, epilogue.columns);
        i32 place = held_at + threadIdx.x * 16;
        ROLLED for (i32 round = first; round < end; round += K::THREADS / LANES * TOGETHER) {
            const i32 column = round + threadIdx.x / LANES * TOGETHER;
            const char* rows[TOGETHER];
            UNROLL for (int c = 0; c < TOGETHER; c++) {
                rows[c] = weights + lesser(column + c, end - 1) * row_bytes;
                start(c, lesser(column + c, end - 1));
            }
            _Pragma("unroll 4") for (i32 chunk = threadIdx.x % LANES; chunk < chunks; chunk += LANES) {
                UNROLL for (int c = 0; c < TOGETHER; c++) visit(c, chunk, rows[c] + chunk * 16, place), place += K::THREADS * 16;
            }
            UNROLL for (int c = 0; c < TOGETHER; c++) finish(c, column + c, column + c < end);
        }
    }

    template <class K> DEVICE void prepare(char* shared) const {
        auto hold = [&](int, i32, const char* from, i32 place) { *(Chunk*)(shared + place) = *(const Chunk*)from; };
        if constexpr (K::HOLDS_WEIGHTS) walk<K>([](int, i32) {}, hold, [](int, i32, bool) {});
    }

    template <class K> DEVICE void run(Trip<K> trip) const {
        static_assert(K::CLUSTER <= LANES, "a lane writes to each block");
        const T* x = (const T*)trip.local(left);
        typename E::Inputs inputs[TOGETHER];
        f32 sums[TOGETHER];
        auto start = [&](int c, i32 column) { inputs[c] = epilogue.read(trip, column), sums[c] = 0; };
        auto add = [&](int c, i32 chunk, const char* from, i32 place) {
            sums[c] = add_products<PAIRED>(sums[c], load<V>(x + chunk * V), load<V>((const T*)(K::HOLDS_WEIGHTS ? trip.shared + place : from)));
        };
        auto finish = [&](int c, i32 column, bool is_inside) {
            UNROLL for (int mask = 1; mask < LANES; mask *= 2) sums[c] += shuffle_xor(sums[c], mask);
            const u32 lane = threadIdx.x % LANES;
            if (!is_inside || lane >= K::CLUSTER) return;
            const Out value = cast<Out>(E::evaluate(inputs[c], 0, epilogue.scalars, sums[c]));
            *Cluster<K::CLUSTER>::in_block((Out*)(trip.local(epilogue.out) + column * epilogue.out.column_stride), lane) = value;
            if (lane == 0) epilogue.write(trip, column, value);
        };
        walk<K>(start, add, finish);
        Cluster<K::CLUSTER>::synchronize();
    }
};

template <class Step, class... Later> struct LoopSteps {
    Step first;
    LoopSteps<Later...> later;
    template <class Visit> DEVICE void each(Visit visit) const { visit(first), later.each(visit); }
};
template <class Step> struct LoopSteps<Step> {
    Step first;
    template <class Visit> DEVICE void each(Visit visit) const { visit(first); }
};

template <class K> struct RecurrenceArguments {
    typename K::Steps steps;
    LoopOperand states[K::STATES];  // Each is one column.
    i32 trips;
};

template <class K> DEVICE void recurrence(const RecurrenceArguments<K>& args) {
    SHARED_TILES(shared, K::SHARED_BYTES);
    args.steps.each([&](const auto& step) INLINED { step.template prepare<K>(shared); });
    await_inputs();
    Trip<K> trip{shared, 0};
    UNROLL for (int i = 0; i < K::STATES; i++) {
        const LoopOperand& state = args.states[i];
        ROLLED for (i32 at = threadIdx.x; at < state.column_stride; at += K::THREADS) trip.local(state)[at] = trip.global(state)[at];
    }
    Cluster<K::CLUSTER>::synchronize();
    ROLLED for (; trip.number < args.trips; trip.number++) args.steps.each([&](const auto& step) INLINED { step.run(trip); });
}
