// selftest: lets a user prove that the client works on their adapter and server.
#include <fmt/format.h>
#include <sys/utsname.h>

#include "cli/arguments.hpp"
#include "cli/findings.hpp"
#include "cli/host.hpp"
#include "cli/temporary.hpp"
#include "cli/trials.hpp"
#include "cli/watcher.hpp"

namespace nfsrdma::cli {
namespace {

// Then a call fails, and so does its check.
constexpr std::chrono::seconds patience_for_calls{120};

// A folder of our own, which is removed with all that is in it: after a failure, and after a signal too.
class Scratch {
public:
    explicit Scratch(Remote& remote)
        : path("/" + Temporary::random_name()),
          remote_(remote),
          last_resort_(OnSignal::When::at_last, [this] { remove(); }) {}
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() { remove(); }

    // A signal cancels whatever is in progress, once, and that may be this.
    bool remove() {
        for (int round = 0; round < 2 && !is_gone_; ++round) {
            try {
                remove_all();
                is_gone_ = true;
            } catch (const std::exception& failure) {
                if (is_interrupted() && round == 0) continue;
                if (!is_gone_.exchange(true))
                    complain(fmt::format("a scratch folder may be left: {}", failure.what()));
                return false;
            }
        }
        return true;
    }

    const std::string path;

private:
    void remove_all() {
        const Deadline deadline(patience_for_tidying);
        if (!remote_.find(path)) return;
        std::vector<std::string> names;
        const Directory listing = remote_.check(remote_.client().opendir(path).wait(), "list", path);
        while (const auto entry = remote_.check(listing.readdir().wait(), "list", path))
            names.push_back(entry->name);
        for (const std::string& name : names) remote_.unlink(join(path, name));
        remote_.remove_folder(path);
    }

    Remote& remote_;
    std::atomic<bool> is_gone_ = false;
    OnSignal last_resort_;
};

class SelfTest {
public:
    explicit SelfTest(const Invocation& invocation)
        : invocation_(invocation), remote_(invocation.operands.front(), invocation.options) {}

    bool run() {
        report("client", client());
        remote_.mount(remote_.setting("path"));
        check_plainly(remote_.client().set_timeout(patience_for_calls));
        report_adapters();
        report("server", server());
        Scratch scratch(remote_);
        remote_.make_folder_with(scratch.path, 0700);
        Trials trials(remote_, scratch.path);

        std::optional<Watcher> audit;
        const Finding started = outcome_of([&] {
            const std::string greeting = audit.emplace("audit").read_line();
            if (!greeting.starts_with("following")) throw Failure(EIO, greeting);
            return fine(greeting);
        });
        report("sizes", outcome_of([&] { return fine(trials.sizes()); }));
        report("names", outcome_of([&] { return fine(trials.names()); }));
        report("chunks", chunks());
        report("locks", outcome_of([&] { return fine(trials.locks()); }));
        report("reconnect", outcome_of([&] { return reconnect(trials); }));
        report("audit", started.status == "ok" ? end_of(*audit) : started);
        report("tidying",
               scratch.remove() ? fine("the scratch folder is gone") : failed("the scratch folder is left"));
        const std::string names = fmt::format("{}", fmt::join(failures_, ", "));
        report("verdict", failures_.empty() ? fine("passed") : failed("failed: " + names));
        return failures_.empty();
    }

private:
    void report(const char* check, const Finding& finding) {
        if (!print_finding(invocation_, check, finding)) failures_.emplace_back(check);
    }

    static Finding outcome_of(const std::function<Finding()>& check) {
        try {
            return check();
        } catch (const Failure& failure) {
            return failed(failure.what());
        }
    }

    uint64_t counter(const char* name) const { return check_plainly(remote_.client().counter(name)); }

    static Finding client() {
        utsname system{};
        uname(&system);
        const std::string kernel = system.release;
        const std::string machine = system.machine;
        Finding finding = fine(fmt::format("nfsrdma {} on Linux {}, {}", nfsrdma_version(), kernel, machine));
        finding.more = {
            {"version", std::string(nfsrdma_version())}, {"kernel", kernel}, {"machine", machine}};
        return finding;
    }

    void report_adapters() {
        const std::string provider = remote_.setting("provider");
        if (provider != "verbs")
            report("adapter",
                   fine(provider.empty() ? "none: TCP" : "none: iWARP in software, over a TCP socket"));
        const std::string summary = remote_.summary();
        for (const Adapter& each : adapters()) {
            if (summary.find("(" + each.device + ",") == std::string::npos) continue;
            Finding finding =
                fine(each.is_software ? fmt::format("{}, driver {}: in software", each.device, each.driver)
                                      : fmt::format("{} ({}), driver {}, firmware {}", each.device,
                                                    each.model, each.driver, each.firmware));
            finding.more = {{"device", each.device},
                            {"driver", each.driver},
                            {"model", each.model},
                            {"firmware", each.firmware}};
            report("adapter", finding);
        }
    }

    Finding server() const {
        Finding finding = fine(fmt::format("{}: {}", remote_.describe("/"), remote_.summary()));
        for (const char* setting : {"host", "vers", "proto", "provider"})
            finding.more.emplace_back(setting, remote_.setting(setting));
        return finding;
    }

    Finding chunks() const {
        if (remote_.setting("proto") == "tcp") return fine("TCP has none");
        const uint64_t read = counter("read_chunks");
        const uint64_t write = counter("write_chunks");
        const uint64_t reply = counter("reply_chunks");
        const std::string detail = fmt::format("{} Read, {} Write and {} Reply chunks", read, write, reply);
        if (read > 0 && write > 0 && reply > 0) return fine(detail);
        return problem(false, detail, "leave out the options that let everything go inline");
    }

    Finding reconnect(Trials& trials) const {
        const std::chrono::duration<double> duration(invocation_.load_seconds);
        const uint64_t before = counter("reconnects");
        std::string answer;
        const std::string done = trials.load(std::chrono::duration_cast<std::chrono::milliseconds>(duration),
                                             [&] { answer = Watcher("inject").read_line(); });
        const uint64_t count = counter("reconnects") - before;
        if (count == 0) return failed("no reconnect could be forced: " + answer);
        return fine(fmt::format("through {} reconnects, {}", count, done));
    }

    // Its last line is the summary, and any before that are offences.
    static Finding end_of(Watcher& audit) {
        audit.ask_to_end();
        std::vector<std::string> lines;
        for (std::string line = audit.read_line(); !line.empty(); line = audit.read_line())
            lines.push_back(line);
        if (lines.empty()) return failed("nfsrdma-stat ended with no summary");
        if (lines.back().find(" 0 offences") == std::string::npos)
            return failed(lines.front() + "; " + lines.back());
        return fine(lines.back());
    }

    const Invocation& invocation_;
    Remote remote_;
    std::vector<std::string> failures_;
};

} // namespace

bool test_self(const Invocation& invocation) {
    check_seconds(invocation.load_seconds);
    return SelfTest(invocation).run();
}

} // namespace nfsrdma::cli
