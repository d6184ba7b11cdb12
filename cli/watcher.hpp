// Runs a command of nfsrdma-stat on this process, which must have one client.
#pragma once

#include <sys/types.h>

#include <cstdio>
#include <memory>
#include <string>

namespace nfsrdma::cli {

class Watcher {
public:
    // Throws a Failure if it cannot be started.
    explicit Watcher(const char* command);
    Watcher(const Watcher&) = delete;
    Watcher& operator=(const Watcher&) = delete;
    ~Watcher();

    // The next that it prints, to either stream. Empty once it has ended.
    std::string read_line();
    void ask_to_end() const;

private:
    pid_t process_ = 0;
    std::unique_ptr<FILE, int (*)(FILE*)> output_{nullptr, fclose};
};

} // namespace nfsrdma::cli
