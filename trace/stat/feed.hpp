// The events of a target, whether it is a live client or a recording.
#pragma once

#include <functional>
#include <set>

#include "trace/stat/recording.hpp"

namespace nfsrdma::trace {

struct Selection {
    std::string target;
    std::vector<std::string> globs{"*"};
    std::optional<double> seconds;
};

// The prefix xprtrdma_ may be left out. Throws std::runtime_error for a glob that matches nothing.
std::set<size_t> events_matching(const Schema& schema, const std::vector<std::string>& globs);

// Switches the events on, and passes on each batch until the time is up, a signal comes, the client
// ends or `take` returns false.
void follow(Reader& client, const Selection& selection,
            const std::function<bool(std::span<const Record>)>& take);

class Feed {
public:
    explicit Feed(Selection selection);

    const Schema& schema() const { return client_ ? client_->schema() : recording_->schema(); }
    uint32_t pid() const { return client_ ? client_->pid() : recording_->pid(); }
    // Null for a recording.
    const Reader* client() const { return client_.get(); }
    // `take` gets the selected events and each `lost`. Standard output is flushed between batches. For a
    // live client, `after_batch` runs about every 10 ms, or more often.
    void run(
        const std::function<void(const Record&)>& take, const std::function<void()>& after_batch = [] {});

private:
    Selection selection_;
    std::unique_ptr<Reader> client_;
    std::optional<Recording> recording_;
};

} // namespace nfsrdma::trace
