"""The tables and the chart of docs/benchmarks.md."""

from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

BEGIN, END = "<!-- benches/compare.py writes from here -->", "<!-- to here -->"
CHART = "cpu-speed.svg"
ZOOS = {
    "onnx": "ONNX, against the faster of ONNX Runtime and OpenVINO",
    "mge": ".mge, against MegEngine Lite",
    "int8": "Quantized ONNX, against ONNX Runtime",
}
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "lite-nchw88": "Lite nchw88", "lite": "Lite"}
COLOURS = ["#2563eb", "#ea580c", "#16a34a", "#9333ea"]


@dataclass
class Row:
    zoo: str
    model: str
    threads: int
    ms: float
    peers: dict[str, float]
    operations: int
    error: float
    peer_errors: dict[str, float]

    @property
    def speedup(self) -> float:
        return min(self.peers.values()) / self.ms


@dataclass
class Start:
    ms: float
    peer_ms: float
    memory: float
    peer_memory: float


def table(header: list[str], lines: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *lines])


def zoo_table(rows: list[Row], peak: float) -> str:
    asked = [peer for peer in PEERS if any(peer in row.peers for row in rows)]
    peers = [f"{PEERS[peer]}, ms" for peer in asked]
    header = ["Model", "Threads", "Ours, ms", *peers, "Speed-up", "Share of peak", "Error", "Peers' error"]
    lines = [
        [
            row.model,
            str(row.threads),
            f"{row.ms:.1f}",
            *(f"{row.peers[peer]:.1f}" if peer in row.peers else "no answer" for peer in asked),
            f"{row.speedup:.2f}x",
            f"{row.operations / row.ms / 1e6 / peak / row.threads:.0%}",
            *(f"{error:.1e}" for error in [row.error, max(row.peer_errors.values())]),
        ]
        for row in rows
    ]
    for threads in sorted({row.threads for row in rows}):
        mean = geometric_mean(row.speedup for row in rows if row.threads == threads)
        lines.append(["**geometric mean**", str(threads), *[""] * (1 + len(peers)), f"**{mean:.2f}x**", "", "", ""])
    return table(header, lines)


def start_table(start: Start) -> str:
    lines = [
        ["First result, ms", f"{start.ms:.0f}", f"{start.peer_ms:.0f}"],
        ["Peak memory over the file's size", f"{start.memory:.2f}x", f"{start.peer_memory:.2f}x"],
    ]
    return table(["ResNet-50 from ONNX", "Ours, whole process", "ONNX Runtime, load and first run"], lines)


def chart(rows: list[Row]) -> str:
    """A bar of speed-up for each row, grouped by zoo, with a line where the peer is."""
    left, width, bar = 140, 720, 14
    scale = (width - left - 130) / max(1.0, *(row.speedup for row in rows))
    threads = sorted({row.threads for row in rows})
    shapes, y = [], 0
    for zoo, title in ZOOS.items():
        group = [row for row in rows if row.zoo == zoo]
        if not group:
            continue
        shapes.append(f'<text x="8" y="{y + 24}" font-weight="bold">{title}</text>')
        top = y = y + 30
        for row in group:
            rank, length = threads.index(row.threads), row.speedup * scale
            if rank == 0:
                y += 5
                shapes.append(f'<text x="{left - 8}" y="{y + 11}" text-anchor="end">{row.model}</text>')
            label = f"{row.speedup:.2f}x on {row.threads} thread{'s' * (row.threads > 1)}"
            colour = COLOURS[rank % len(COLOURS)]
            shapes.append(f'<rect x="{left}" y="{y}" width="{length:.1f}" height="{bar - 2}" fill="{colour}"/>')
            shapes.append(f'<text x="{left + max(length, scale) + 6:.1f}" y="{y + 11}">{label}</text>')
            y += bar
        shapes.append(f'<path d="M{left + scale:.1f} {top}V{y + 3}" stroke="black" stroke-dasharray="3"/>')
    shapes.append(f'<text x="{left + scale:.1f}" y="{y + 18}" text-anchor="middle">as fast as the peer</text>')
    size = f'width="{width}" height="{y + 28}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def write(docs: Path, machine: str, peak: float, rows: list[Row], starts: list[Start]) -> str:
    """Replaces the marked part of benchmarks.md, and returns it."""
    parts = [machine, f"![Speed-up over the peers, for each model]({CHART})"]
    for zoo, title in ZOOS.items():
        if group := [row for row in rows if row.zoo == zoo]:
            parts += [f"### {title}", zoo_table(group, peak)]
    for start in starts:
        parts += ["### Start", start_table(start)]
    page, results = docs / "benchmarks.md", "\n\n".join(parts)
    before, _, rest = page.read_text().partition(BEGIN)
    page.write_text(f"{before}{BEGIN}\n\n{results}\n\n{END}{rest.partition(END)[2]}")
    (docs / CHART).write_text(chart(rows))
    return results
