// Waiting without the GIL, and with an ear for signals.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

#include "python/native/link.hpp"

namespace nfsrdma::python {

namespace py = pybind11;

class WithoutGil {
public:
    WithoutGil() : state_(PyEval_SaveThread()) {}
    WithoutGil(const WithoutGil&) = delete;
    WithoutGil& operator=(const WithoutGil&) = delete;

    // Before 3.14, Python unwinds a daemon thread that wants the GIL during the exit, through frames that
    // would then drop references without it. Since then it parks the thread, as this does.
    ~WithoutGil() {
        try {
            PyEval_RestoreThread(state_);
        } catch (...) {
            for (;;) pause();
        }
    }

private:
    PyThreadState* state_;
};

auto without_gil(auto&& work) {
    const WithoutGil released;
    return work();
}

// How long a signal's handler may have to wait for its turn.
inline constexpr std::chrono::milliseconds signal_interval{50};

inline void run_signal_handlers() {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

} // namespace nfsrdma::python
