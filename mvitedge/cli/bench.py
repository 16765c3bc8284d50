"""The `bench` command."""

from pathlib import Path
from typing import Annotated

import mvitedge
from mvitedge.cli import options
from mvitedge.cli.options import flag, option
from mvitedge.cli.terminal import print_json, print_table, say


def bench(
    bundle: options.BundlePath,
    target: Annotated[
        str, option("cpu|cuda|web|android|ssh|coreml|ios", "Where to time it (default: cpu).", "--target")
    ] = "cpu",
    artifact: Annotated[
        str | None, option("FILE", "Which of the bundle's models (default: the target's usual).", "--artifact")
    ] = None,
    threads: Annotated[str | None, option("N,...", "Thread counts to time (default: 1).", "--threads")] = None,
    batch: Annotated[str, option("N,...", "Batch sizes to time, on a --dynamic-batch bundle.", "--batch")] = "1",
    runs: Annotated[int, option("N", "Timed runs for each row (default: 100).", "--runs")] = 100,
    warmup: Annotated[int, option("N", "Untimed runs before them (default: 10).", "--warmup")] = 10,
    provider: Annotated[
        str | None,
        option("NAME,...", "android, ssh: cpu, xnnpack, nnapi. coreml, ios: all, cpu, gpu, ane.", "--provider"),
    ] = None,
    device: Annotated[str | None, option("ID", "android: the serial. ios: the name or UDID.", "--device")] = None,
    host: Annotated[str | None, option("[USER@]HOST", "ssh: the board.", "--host")] = None,
    ssh_option: Annotated[
        list[str] | None, option("KEY=VALUE", "ssh: passed on as -o. May be repeated.", "--ssh-option")
    ] = None,
    runtime: Annotated[
        Path | None,
        option(
            "PATH",
            "android: the onnxruntime-android AAR. ssh: an unpacked ONNX Runtime release. web: onnxruntime-web.",
            "--runtime",
        ),
    ] = None,
    ndk: Annotated[Path | None, option("DIR", "android: the NDK (default: ANDROID_NDK_HOME).", "--ndk")] = None,
    serve: Annotated[
        str | None, option("ADDRESS[:PORT]", "web: serve here and wait for any browser, such as a phone's.", "--serve")
    ] = None,
    team: Annotated[str | None, option("ID", "ios: your Apple development team.", "--team")] = None,
    tf32: Annotated[bool, flag("--tf32", "cuda: allow TF32, and hold the result to the fp16 limits.")] = False,
    compare: Annotated[
        Path | None, option("FILE|BUNDLE", "Show the speed against --json output or saved rows.", "--compare")
    ] = None,
    save: options.Save = False,
    as_json: options.Json = False,
) -> None:
    """Time a bundle on a CPU, GPU, browser, phone or board."""
    from mvitedge.bench.comparison import compare_rows, read_rows
    from mvitedge.cli.summaries import print_latencies

    earlier = [] if compare is None else read_rows(compare)
    rows = mvitedge.benchmark(
        bundle,
        target,
        artifact=artifact,
        threads=None if threads is None else options.numbers(threads, int, "--threads"),
        batches=options.numbers(batch, int, "--batch"),
        runs=runs,
        warmup=warmup,
        providers=() if provider is None else provider.split(","),
        device=device,
        host=host,
        ssh_options=ssh_option or (),
        runtime=runtime,
        ndk=ndk,
        serve=serve,
        team=team,
        tf32=tf32,
    )
    comparisons = compare_rows(rows, earlier)
    if as_json:
        print_json({"rows": rows, "comparisons": comparisons})
    else:
        print_latencies(rows)
        if comparisons:
            say()
            cells = [
                (one.now, f"{one.now_p50_ms:.2f}", one.before, f"{one.before_p50_ms:.2f}", f"{one.speedup:.2f}x")
                for one in comparisons
            ]
            print_table(("now", "p50", "before", "p50", "speed"), cells)
    if save:
        mvitedge.save_results(bundle, latencies=rows)
