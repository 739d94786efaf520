"""Runs the benchmarks, and rewrites their figures in docs/benchmarks.md. Name some to run only those."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"


def main() -> None:
    for name in sys.argv[1:] or re.findall(r"<!-- bench_(\w+) -->", PAGE.read_text(encoding="utf-8")):
        print(f"bench_{name}.py", flush=True)
        script = Path(__file__).with_name(f"bench_{name}.py")
        lines = []
        with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, encoding="utf-8") as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                lines.append(line)
        if process.returncode:
            raise SystemExit(f"{script.name} has failed")
        figures = "".join(lines).strip()
        before, start, rest = PAGE.read_text(encoding="utf-8").partition(f"<!-- bench_{name} -->")
        PAGE.write_text(
            f"{before}{start}\n{figures}\n\n{rest[rest.index('<!-- end -->') :]}", encoding="utf-8"
        )


if __name__ == "__main__":
    main()
