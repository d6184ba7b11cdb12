"""Turns the rounds' figures into a table and a chart."""
import html
import math
import statistics

HEADING = "| Group | NFS | Work | Unit | Ours | Peer | Ratio (range) |\n|---|---|---|---|---|---|---|"


def spread(values):
    return {"median": statistics.median(values), "least": min(values), "most": max(values)}


def summarised(row):
    """Each ratio compares runs of the same round, which cancels most of a drift in the machine's speed."""
    ratios = [ours / peer for ours, peer in zip(row["ours"], row["peer"]) if peer]
    return {**row, "ratio": spread(ratios) if ratios else None}


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.0005 else "0"


def table_line(row):
    ours, ratio = spread(row["ours"]), row["ratio"]
    cells = [row["group"], row["version"], row["work"], row["unit"], figure(ours["median"])]
    if row["peer"]:
        cells += [f"{row['peer_name']}: {figure(statistics.median(row['peer']))}",
                  f"{ratio['median']:.2f} ({ratio['least']:.2f} to {ratio['most']:.2f})" if ratio else ""]
    else:
        cells[-1] += f" ({figure(ours['least'])} to {figure(ours['most'])})"
        cells += ["", ""]
    return "| " + " | ".join(cells) + " |"


def chart(rows, is_lab):
    """Our rate over the peer's, on a logarithmic axis, with the range of the rounds."""
    rows = [row for row in rows if row["unit"] == "/s" and row["peer_name"] in ("kernel", "libnfs", "rsync")]
    left, step, top, width, line = 360, 60, 50, 820, 16
    bottom = top + line * len(rows)

    def x(ratio):
        return round(left + step * (math.log2(min(max(ratio, 1 / 16), 8)) + 4), 1)

    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 30}" '
             'font-family="sans-serif" font-size="11">', '<rect width="100%" height="100%" fill="white"/>',
             '<text x="10" y="20" font-size="13" font-weight="bold">Speed as a multiple of the peer\'s: '
             'median and range of alternating runs</text>']
    if is_lab:
        parts.append('<text x="10" y="36">Software RDMA under emulation, and TCP for the drop-in. No adapter.</text>')
    for tick in (0.0625, 0.125, 0.25, 0.5, 1, 2, 4, 8):
        parts += [f'<path d="M{x(tick)} {top}V{bottom}" stroke="{"#333" if tick == 1 else "#ddd"}"/>',
                  f'<text x="{x(tick)}" y="{bottom + 16}" text-anchor="middle">{tick}×</text>']
    for index, row in enumerate(rows):
        y, ratio = top + line * index + line // 2, row["ratio"]
        label = html.escape(f"{row['group']} v{row['version']}, {row['work']}")
        parts += [f'<text x="{left - 10}" y="{y + 4}" text-anchor="end">{label}</text>',
                  f'<path d="M{x(1)} {y}H{x(ratio["median"])}" stroke-width="10" '
                  f'stroke="{"#3b7dd8" if ratio["median"] >= 1 else "#d8873b"}"/>',
                  f'<path d="M{x(ratio["least"])} {y}H{x(ratio["most"])}" stroke="#222"/>',
                  f'<text x="{x(max(ratio["most"], 1)) + 5}" y="{y + 4}">{ratio["median"]:.2f}</text>']
    return "\n".join(parts) + "\n</svg>\n"
