// Matrix multiplication, with a bias, a ReLU or a ReLU's gradient applied on the way out.
//
// A few columns of B are copied into a panel that stays in the cache. A tile of C then lives in
// registers while it sums over that panel (Goto and van de Geijn, 2008). Each sum runs in the same
// order for any number of threads, so the result does not depend on that number.

#if defined(__AVX512F__)
constexpr long LANES = 16, MOST_VECTORS = 4;  // 24 of 32 registers hold the tile
#elif defined(__AVX__)
constexpr long LANES = 8, MOST_VECTORS = 2;  // 12 of 16
#else
constexpr long LANES = 4, MOST_VECTORS = 4;
#endif
constexpr long ROWS = 6, WIDTH = LANES * MOST_VECTORS, DEPTH = 384;
constexpr long FEWEST_ROWS_PER_THREAD = 48;

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int Indices __attribute__((vector_size(4 * LANES)));

#define UNROLLED _Pragma("GCC unroll 16")

static long least(long a, long b) { return a < b ? a : b; }

// These two touch only the first `count` numbers, where that is less than a vector.
static inline Vector load(const float* from, long count) {
    if (count >= LANES) return *(const Vector*)from;
#if defined(__AVX512F__)
    return __builtin_ia32_loadups512_mask(from, Vector{}, (1 << count) - 1);
#else
    Vector part = {};
    memcpy(&part, from, 4 * count);
    return part;
#endif
}

static inline void store(float* to, Vector values, long count) {
    if (count >= LANES) {
        *(Vector*)to = values;
        return;
    }
#if defined(__AVX512F__)
    __builtin_ia32_storeups512_mask(to, values, (1 << count) - 1);
#else
    memcpy(to, &values, 4 * count);
#endif
}

// Interleaves the lower or the upper halves of two vectors. Compilers make one shuffle of it.
template <long START>
static inline Vector zipped(Vector a, Vector b) {
    Vector both;
#if defined(__clang__)
    UNROLLED for (long i = 0; i < LANES; i++) both[i] = (i % 2 ? b : a)[START + i / 2];
#else
    Indices picks;
    UNROLLED for (long i = 0; i < LANES; i++) picks[i] = i % 2 * LANES + START + i / 2;
    both = __builtin_shuffle(a, b, picks);
#endif
    return both;
}

static inline void transpose(Vector (&square)[LANES]) {
    UNROLLED for (long round = 1; round < LANES; round *= 2) {
        Vector mixed[LANES];
        UNROLLED for (long i = 0; i < LANES / 2; i++) {
            mixed[2 * i] = zipped<0>(square[i], square[i + LANES / 2]);
            mixed[2 * i + 1] = zipped<LANES / 2>(square[i], square[i + LANES / 2]);
        }
        UNROLLED for (long i = 0; i < LANES; i++) square[i] = mixed[i];
    }
}

// Copies B (k, n) into `panel`, as k rows of `vectors` each.
static void pack(Vector* panel, long vectors, Matrices b, long k, long n) {
    if (b.column == 1) {
        for (long i = 0; i < k; i++)
            for (long v = 0; v < vectors; v++)
                panel[i * vectors + v] = load(&b(i, v * LANES), n - v * LANES);
    } else if (b.row == 1) {  // a layer's weights
        for (long v = 0; v < vectors; v++)
            for (long first = 0; first < k; first += LANES) {
                Vector square[LANES];
                UNROLLED for (long j = 0; j < LANES; j++)
                    square[j] = load(&b(first, least(v * LANES + j, n - 1)), k - first);
                transpose(square);
                UNROLLED for (long i = 0; i < LANES; i++) panel[(first + i) * vectors + v] = square[i];
            }
    } else {
        for (long i = 0; i < k; i++)
            for (long j = 0; j < vectors * LANES; j++)
                ((float*)panel)[i * vectors * LANES + j] = b(i, least(j, n - 1));
    }
}

// R rows of `p`, from `first` on.
template <long R, long V>
static inline void tile(const Product& p, const Vector* panel, long first) {
    Vector sums[R][V] = {};
    const Matrices a = p.a.from(first, 0), c = p.c.from(first, 0);
    const Matrices bias = p.bias.from(first, 0), gate = p.gate.from(first, 0);
    const long n = p.n, depth = p.k;
    auto count = [n](long v) { return v < V - 1 ? LANES : n - v * LANES; };
#define EACH_SUM UNROLLED for (long i = 0; i < R; i++) UNROLLED for (long v = 0; v < V; v++)
    for (long k = 0; k < depth; k++) EACH_SUM sums[i][v] += a(i, k) * panel[k * V + v];
    if (bias.data) EACH_SUM sums[i][v] += load(&bias(i, 0) + v * LANES, count(v));
    if (p.relu) EACH_SUM sums[i][v] = sums[i][v] < 0 ? 0 : sums[i][v];
    if (gate.data) EACH_SUM sums[i][v] = load(&gate(i, 0) + v * LANES, count(v)) <= 0 ? 0 : sums[i][v];
    EACH_SUM store(&c(i, 0) + v * LANES, sums[i][v], count(v));
}

template <long V = MOST_VECTORS>
static void tiles(const Product& p, const Vector* panel, long vectors) {
    if constexpr (V > 1)
        if (vectors < V) return tiles<V - 1>(p, panel, vectors);
    long i = 0;
    for (; i + ROWS <= p.m; i += ROWS) tile<ROWS, V>(p, panel, i);
    for (; i + 2 <= p.m; i += 2) tile<2, V>(p, panel, i);
    if (i < p.m) tile<1, V>(p, panel, i);
}

// Some rows of one matrix of C, in the WIDTH columns from `j` on.
static void strip(const Product& whole, long number, long i, long rows, long j) {
    alignas(64) Vector panel[DEPTH * MOST_VECTORS];
    const long n = least(WIDTH, whole.n - j), vectors = (n + LANES - 1) / LANES;
    for (long done = 0; done < whole.k; done += DEPTH) {
        const bool is_last = done + DEPTH >= whole.k;
        Product p = {1, rows, n, least(DEPTH, whole.k - done), is_last && whole.relu};
        p.c = whole.c.from(i, j, number);
        p.a = whole.a.from(i, done, number);
        p.bias = done ? p.c : whole.bias.from(i, j, number);
        if (is_last) p.gate = whole.gate.from(i, j, number);
        pack(panel, vectors, whole.b.from(done, j, number), p.k, n);
        tiles(p, panel, vectors);
    }
}

extern "C" void multiply(const Product& p, int threads) {
    // A thread keeps to its own rows where it can, since the next layer reads the same rows.
    const long parts = least((threads - 1) / p.count + 1, (p.m - 1) / FEWEST_ROWS_PER_THREAD + 1);
    const long rows = (p.m - 1) / parts + 1, strips = (p.n - 1) / WIDTH + 1;
    auto work = [&](long task) {
        const long i = task / strips % parts * rows;
        strip(p, task / strips / parts, i, least(rows, p.m - i), task % strips * WIDTH);
    };
    const long tasks = p.count * parts * strips;
    if (threads == 1) {
        for (long task = 0; task < tasks; task++) work(task);
        return;
    }
#pragma omp parallel for schedule(static) num_threads(threads)
    for (long task = 0; task < tasks; task++) work(task);
}
