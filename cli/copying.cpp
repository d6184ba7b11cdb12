// cp: starts the copy of each source.
#include <map>

#include "cli/copier.hpp"
#include "cli/operands.hpp"

namespace nfsrdma::cli {
namespace {

constexpr const char* standard_stream = "-";

class Copying {
public:
    Copying(const Invocation& invocation, Report& report)
        : invocation_(invocation),
          operands_(invocation.options),
          target_(operands_, invocation),
          copier_(invocation, report) {}

    void run() {
        const std::span sources(invocation_.operands.begin(), invocation_.operands.end() - 1);
        bool has_started = false;
        for (const std::string& source : sources)
            has_started |=
                attempt([&] { source == standard_stream ? start_standard_input() : start(source); });
        copier_.wait();
        if (has_started) target_.sync_folder();
    }

private:
    void start_standard_input() {
        const Operand source{{local_tree(), standard_stream}, Attributes{.mode = S_IFIFO | 0666}};
        copier_.start({.from = source.place,
                       .attributes = *source.attributes,
                       .to = target_.place_for(source, Follow::yes),
                       .is_standard_input = true});
    }

    void start(const std::string& text) {
        const bool keeps_links = invocation_.recursive && !invocation_.dereference;
        const Operand source = operands_.locate_existing(text, keeps_links ? Follow::no : Follow::yes);
        if (source.is_folder() && !invocation_.recursive)
            throw Failure(EISDIR, "copy", source.place.describe(), "it is a folder; use -r");
        const Place destination = target_.place_for(source, Follow::yes);

        const auto [earlier, is_first] = is_folder_by_name_.try_emplace(source.name, source.is_folder());
        if (!is_first && !(earlier->second && source.is_folder()))
            throw Failure(EEXIST, "copy", source.place.describe(), "an earlier source has the same name");
        // Folders that merge do so in order. Waiting also keeps the number of mounts small.
        if (!is_first || is_folder_by_name_.contains("") || source.place.tree != latest_tree_) copier_.wait();
        latest_tree_ = source.place.tree;
        const auto follow = [this, server = source.address](const Place& link) {
            return operands_.behind_link(link, server);
        };
        copier_.start({source.place, *source.attributes, destination, follow});
    }

    const Invocation& invocation_;
    Operands operands_;
    Target target_;
    std::map<std::string, bool> is_folder_by_name_;
    std::shared_ptr<Tree> latest_tree_;
    Copier copier_;
};

void check_streams(const Invocation& invocation) {
    const std::vector<std::string>& operands = invocation.operands;
    if (std::ranges::count(operands, standard_stream) == 0) return;
    if (invocation.recursive || invocation.preserve || invocation.only_newer)
        throw UsageError(
            "- has no attributes and is no folder, so it takes none of -a, -p, -r and -u; for a file, write "
            "./-");
    if (operands.back() != standard_stream && operands.size() > 2)
        throw UsageError("- must be the only source");
    if (operands.back() == standard_stream && (invocation.json || invocation.verbose))
        throw UsageError("--json and -v would print among the data");
}

} // namespace

void copy_files(const Invocation& invocation) {
    check_operands("cp", invocation);
    check_streams(invocation);
    if (invocation.operands.back() == standard_stream) {
        Invocation sources = invocation;
        sources.operands.pop_back();
        return show_contents(sources);
    }
    Report report(invocation, Report::Command::copy);
    report.run([&] { Copying(invocation, report).run(); });
}

} // namespace nfsrdma::cli
