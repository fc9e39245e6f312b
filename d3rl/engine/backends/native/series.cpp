// Runs many updates in one call, during which Python's other threads may work.

struct Update {
    Run* run;
    char** buffers;
    const double* numbers;
};

extern "C" void run_series(const Update* updates, int count, Multiply multiply, int threads) {
    for (int i = 0; i < count; i++) updates[i].run(updates[i].buffers, updates[i].numbers, multiply, threads);
}
