// du: adds up the space of trees, listing many folders at once.
#include <fmt/core.h>

#include <set>

#include "cli/commands.hpp"
#include "cli/json.hpp"
#include "cli/servers.hpp"
#include "cli/workers.hpp"

namespace nfsrdma::cli {
namespace {

struct Sum {
    std::atomic<uint64_t> bytes = 0;
    std::atomic<uint64_t> files = 0;
};

class Usage {
public:
    explicit Usage(const Invocation& invocation)
        : invocation_(invocation), servers_(invocation.options), workers_(invocation.jobs) {}

    void measure(const std::string& operand) {
        const Address address = servers_.parse(operand);
        const Found found = servers_.require(address, Follow::no);
        server_ = address.server;
        add(found.place(), *found.attributes, 0, total_, nullptr);
        workers_.wait();
    }

    void show_total() const { show("total", "total", *total_); }

private:
    // A file counts once, by however many names or operands it is reached.
    bool is_new(const Attributes& attributes) {
        if (invocation_.operands.size() == 1 && (attributes.nlink <= 1 || S_ISDIR(attributes.mode)))
            return true;
        const std::lock_guard lock(mutex_);
        return seen_[server_].emplace(attributes.fsid, attributes.fileid).second;
    }

    void add(const Place& place, const Attributes& attributes, unsigned depth,
             const std::shared_ptr<Sum>& outer_sum, const std::shared_ptr<Afterwards>& outer) {
        if (!is_new(attributes)) return;
        const bool is_folder = S_ISDIR(attributes.mode);
        const auto sum = std::make_shared<Sum>();
        sum->bytes = !invocation_.apparent_size ? attributes.bytes_used : is_folder ? 0 : attributes.size;
        sum->files = 1;
        const bool is_shown = depth <= invocation_.max_depth && (depth == 0 || is_folder || invocation_.all);
        const auto finish = [=, this] {
            outer_sum->bytes += sum->bytes;
            outer_sum->files += sum->files;
            if (is_shown) show(place.describe(), place.tree->absolute(place.path), *sum);
        };
        if (!is_folder) return finish();
        workers_.post([=, this] {
            const auto step = std::make_shared<Afterwards>(
                outer, [finish, held = place.tree->hold_folder(place.path)] { finish(); });
            for (const Entry& entry : place.tree->list(place.path))
                add(place.child(entry.name), entry.attributes, depth + 1, sum, step);
        });
    }

    void show(const std::string& label, const std::string& path, const Sum& sum) const {
        const uint64_t bytes = sum.bytes;
        if (invocation_.json)
            return print_json({{"path", path}, {"bytes", bytes}, {"files", sum.files.load()}});
        const std::string amount = invocation_.human_readable
                                       ? brief_bytes(static_cast<double>(bytes))
                                       : std::to_string(invocation_.in_bytes ? bytes : (bytes + 1023) / 1024);
        print(fmt::format("{}\t{}\n", amount, shown(label)));
    }

    const Invocation& invocation_;
    Servers servers_;
    std::string server_; // of the operand in progress
    std::shared_ptr<Sum> total_ = std::make_shared<Sum>();
    std::mutex mutex_;
    std::map<std::string, std::set<std::pair<uint64_t, uint64_t>>> seen_;
    Workers workers_; // last, so that its tasks end first
};

} // namespace

void show_usage(const Invocation& invocation) {
    Usage usage(invocation);
    for (const std::string& operand : invocation.operands) attempt([&] { usage.measure(operand); });
    check_interruption();
    if (invocation.with_total) usage.show_total();
}

} // namespace nfsrdma::cli
