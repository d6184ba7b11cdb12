// What cp, mv and sync say of their work: a line for each step if asked, and a summary even after a signal.
#pragma once

#include "cli/commands.hpp"
#include "cli/interruption.hpp"
#include "cli/progress.hpp"
#include "cli/tree.hpp"

namespace nfsrdma::cli {

class Report {
public:
    enum class Command : uint8_t { copy, sync };

    Report(const Invocation& invocation, Command command);

    // Does the work, and prints the summary however that ends.
    void run(const std::function<void()>& work);

    // These are for any thread.
    void tell_of(const char* action, const Place& target) const;
    void tell_of(const char* action, const Place& source, const Place& target) const;

    Progress progress;

private:
    bool lists_steps() const { return invocation_.verbose || invocation_.dry_run; }
    void summarise();
    void print_record() const;
    void print_line() const;

    const Invocation& invocation_;
    Command command_;
    std::atomic<bool> is_summarised_ = false;
};

} // namespace nfsrdma::cli
