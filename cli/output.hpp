// How the command prints results, failures and untrusted text.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace nfsrdma::cli {

// Ends the work on one file. The command goes on to the next, and exits 1.
struct Failure : std::runtime_error {
    Failure(int error, const std::string& message) : std::runtime_error(message), code(error) {}
    // "cannot ACTION 'NAME': CAUSE", where the cause is by default the errno's text.
    Failure(int error, std::string_view action, std::string_view name, std::string_view cause = {});

    int code;
};

// The exit statuses of nfsrdma(1), but for success.
enum class Exit : uint8_t { failure = 1, usage = 2, cannot_run = 126, not_found = 127 };

// Ends the command.
struct Refusal : std::runtime_error {
    Refusal(Exit exit, const std::string& message) : std::runtime_error(message), status(exit) {}

    Exit status;
};

struct UsageError : Refusal {
    explicit UsageError(const std::string& message) : Refusal(Exit::usage, message) {}
};

// Ends the command, on every thread. For EPIPE it ends as SIGPIPE would, but after it has cleaned up.
struct OutputFailure : std::system_error {
    explicit OutputFailure(int error)
        : std::system_error(error, std::generic_category(), "cannot write the output") {}
};

// Standard output, from any thread. Both throw if it cannot be written.
void print(std::string_view text);
void flush_output();

using Row = std::vector<std::string>;
// `alignments` has an l or an r for each column but the last, which is not padded.
void print_table(const std::vector<Row>& rows, std::string_view alignments);

// A line on standard error, from any thread.
void tell(std::string_view line);
// Tells of a failure, and remembers it for the exit status.
void complain(std::string_view line);
size_t complaints();
// Runs `work`, and complains of its Failure. False if there was one.
bool attempt(const std::function<void()>& work);
// Replaces the terminal's last line, which tell() then keeps out of its way.
void show_status(std::string_view line);

// Writes control characters, backslashes and invalid UTF-8 as \xNN if standard output is a terminal.
std::string shown(std::string_view text);
// In powers of 1024, as in 512, 1.5M and 20G.
std::string brief_bytes(double bytes);

} // namespace nfsrdma::cli
