#include "trace/stat/top.hpp"

#include <fmt/core.h>
#include <langinfo.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cwchar>

#include "trace/stat/dashboard.hpp"
#include "trace/stat/output.hpp"
#include "trace/stat/report.hpp"
#include "trace/stat/signals.hpp"
#include "trace/stat/target.hpp"

// Its macros would take names such as `move`, `erase` and `lines`.
#define NCURSES_NOMACROS
#include <curses.h>

namespace nfsrdma::trace {
namespace {

using namespace std::chrono;

// NOLINTBEGIN(concurrency-mt-unsafe): the program has one thread
bool adopt_locale() {
    (void)std::setlocale(LC_CTYPE, "");
    return std::string_view(nl_langinfo(CODESET)) == "UTF-8";
}

// Exactly `width` columns of it. What the locale cannot show becomes a question mark.
std::wstring fitted(std::string_view text, int width, bool has_unicode) {
    std::wstring result;
    while (!text.empty()) {
        std::mbstate_t state{};
        wchar_t character = 0;
        const size_t length = std::mbrtowc(&character, text.data(), has_unicode ? text.size() : 1, &state);
        const bool is_known = length > 0 && length <= text.size() && (has_unicode || character < 0x80);
        if (!is_known || wcwidth(character) < 0) character = L'?';
        if (wcwidth(character) > width) break;
        width -= wcwidth(character);
        result += character;
        text.remove_prefix(is_known ? length : 1);
    }
    return result.append(static_cast<size_t>(width), L' ');
}
// NOLINTEND(concurrency-mt-unsafe)

// A line that is cut says so, since half a number reads as another number.
std::wstring clipped(std::string_view text, int width, bool has_unicode) {
    std::wstring line = fitted(text, width, has_unicode);
    const bool is_cut = fitted(text, width + 2, has_unicode) != line + L"  ";
    return is_cut && width > 0 ? fitted(text, width - 1, has_unicode) + L">" : line;
}

attr_t attributes_of(Line::Look look) {
    if (look == Line::Look::bar) return A_REVERSE;
    return look == Line::Look::heading ? A_BOLD : A_NORMAL;
}

class Screen {
public:
    Screen() : has_unicode_(adopt_locale()), screen_(newterm(nullptr, stdout, stdin)) {
        if (screen_ == nullptr)
            throw std::runtime_error("this terminal's type is unknown: check $TERM, or use show");
        cbreak();
        noecho();
        nodelay(stdscr, true);
        keypad(stdscr, true);
        curs_set(0);
    }
    Screen(const Screen&) = delete;
    Screen& operator=(const Screen&) = delete;
    ~Screen() {
        endwin();
        delscreen(screen_);
    }

    bool has_unicode() const { return has_unicode_; }

    void draw(const std::vector<Line>& lines) const {
        werase(stdscr);
        for (int row = 0; row < LINES && row < std::ssize(lines); ++row) {
            const Line& line = lines[static_cast<size_t>(row)];
            wattr_set(stdscr, attributes_of(line.look), 0, nullptr);
            mvwaddwstr(stdscr, row, 0, clipped(line.text, COLS, has_unicode_).c_str());
        }
        wrefresh(stdscr);
    }

private:
    bool has_unicode_;
    SCREEN* screen_;
};

// ERR if there was none in time. A terminal that has gone away counts as `q`.
int next_key(Time end) {
    if (const int key = wgetch(stdscr); key != ERR) return key;
    const auto wait = std::clamp(ceil<milliseconds>(end - steady_clock::now()), 0ms, 250ms);
    pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
    poll(&input, 1, static_cast<int>(wait.count()));
    return (input.revents & (POLLHUP | POLLERR | POLLNVAL)) != 0 ? 'q' : wgetch(stdscr);
}

std::vector<Line> page(const Reader& client, const Dashboard& dashboard, const Sample& latest,
                       double interval) {
    const auto height = static_cast<size_t>(std::max(LINES, 3));
    std::vector<Line> lines{{title_of(client), Line::Look::bar}, {printable(client.transport())}};
    for (Line& line : dashboard.lines(static_cast<size_t>(COLS), height - 3))
        lines.push_back(std::move(line));
    lines.resize(height - 1);
    lines.push_back({fmt::format("q quits | every {:g} s | up {} | {} written and not yet committed",
                                 interval, brief_time(static_cast<double>(latest.uptime_ns)),
                                 brief_bytes(static_cast<double>(latest.client.unstable_bytes))),
                     Line::Look::bar});
    return lines;
}

// False if it was the client that ended.
bool watch(const Reader& client, double interval) {
    const Screen screen;
    Dashboard dashboard(screen.has_unicode());
    Sample latest = take_sample(client.rings());
    dashboard.add(difference(latest, latest));
    for (bool is_stale = true; !is_interrupted();) {
        if (!client.client_is_alive()) return false;
        if (is_stale) screen.draw(page(client, dashboard, latest, interval));
        const Time due = after(Time(nanoseconds(latest.time_ns)), interval);
        const int key = next_key(due);
        if (key == 'q' || key == 'Q') break;
        is_stale = key == KEY_RESIZE;
        if (steady_clock::now() < due) continue;
        Sample now = take_sample(client.rings());
        dashboard.add(difference(latest, now));
        latest = std::move(now);
        is_stale = true;
    }
    return true;
}

} // namespace

void top(const std::string& target, double interval_seconds) {
    const auto client = find_client(target);
    if (isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0)
        throw std::runtime_error("top needs a terminal: use show with an interval instead");
    catch_signals();
    if (!watch(*client, interval_seconds)) fmt::print(stderr, "the client has ended\n");
}

} // namespace nfsrdma::trace
