// find: prints the files that pass every test, listing many folders at once.
#include <algorithm>
#include <clocale>

#include "cli/commands.hpp"
#include "cli/predicates.hpp"
#include "cli/records.hpp"
#include "cli/servers.hpp"
#include "cli/workers.hpp"

namespace nfsrdma::cli {
namespace {

class Search {
public:
    explicit Search(const Invocation& invocation) : invocation_(invocation), workers_(invocation.jobs) {
        for (const auto& [name, argument] : invocation.predicates)
            predicates_.push_back(make_predicate(name, argument));
    }

    void search(const Found& top) {
        visit(top.place(), *top.attributes, 0, nullptr);
        workers_.wait();
    }

private:
    void visit(const Place& place, const Attributes& attributes, unsigned depth,
               const std::shared_ptr<void>& outer) {
        const std::string path = place.tree->absolute(place.path);
        const bool passes =
            depth >= invocation_.min_depth &&
            std::ranges::all_of(predicates_, [&](const Predicate& test) { return test(path, attributes); });
        const bool is_folder = S_ISDIR(attributes.mode);
        if (passes && (!invocation_.only_empty || (S_ISREG(attributes.mode) && attributes.size == 0)))
            show(place, attributes);
        const bool awaits_listing = passes && is_folder && invocation_.only_empty;
        if (!awaits_listing && (!is_folder || depth >= invocation_.max_depth)) return;
        workers_.post([this, place, attributes, depth, awaits_listing, outer] {
            const std::vector<Entry> entries = place.tree->list(place.path);
            if (awaits_listing && entries.empty()) show(place, attributes);
            if (depth >= invocation_.max_depth) return;
            const bool has_folders = std::ranges::any_of(
                entries, [](const Entry& entry) { return S_ISDIR(entry.attributes.mode); });
            const std::shared_ptr<void> held = has_folders ? place.tree->hold_folder(place.path) : nullptr;
            for (const Entry& entry : entries)
                attempt([&] { visit(place.child(entry.name), entry.attributes, depth + 1, held); });
        });
    }

    void show(const Place& place, const Attributes& attributes) const {
        if (invocation_.json) return print_record(place, attributes);
        print(invocation_.ends_with_nul ? place.describe() + '\0' : shown(place.describe()) + '\n');
    }

    const Invocation& invocation_;
    std::vector<Predicate> predicates_;
    Workers workers_; // last, so that its tasks end first
};

} // namespace

void find_files(const Invocation& invocation) {
    for (const std::string& operand : invocation.operands) {
        if (operand == "!" || operand == "(" || operand == ")" || operand == ",")
            throw UsageError("find has no operators such as '" + operand + "': a file must pass every test");
    }
    // So that ? and -iname take characters, and not bytes.
    (void)std::setlocale(LC_CTYPE, "C.UTF-8"); // NOLINT(concurrency-mt-unsafe): no other thread reads it yet
    Search search(invocation);
    Servers servers(invocation.options);
    for (const std::string& operand : invocation.operands)
        attempt([&] { search.search(servers.require(servers.parse(operand), Follow::no)); });
}

} // namespace nfsrdma::cli
