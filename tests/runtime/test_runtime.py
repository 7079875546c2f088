import asyncio
import re
import signal

import pytest

from roost.runtime import Backoff, CannotListen, Monitor, log, time_limit, until_signalled


def test_a_log_line_stays_one_line(capsys):
    log(
        "move",
        event2='a "b"\n\x1b[2J\u2028',
        from_="pi",
        unset=None,
        ok=True,
        took=0.12345,
        empty="",
    )
    time, rest = capsys.readouterr().err.split(" ", 1)
    assert re.fullmatch(r"time=\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", time)
    assert rest == (
        r'event=move event2="a \"b\"\n\u001b[2J\u2028" from=pi ok=true took=0.123 empty=""' "\n"
    )


async def ask(port, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(request)
    try:
        head, _, body = (await reader.read()).decode().partition("\r\n\r\n")
    except ConnectionResetError:
        head, body = "", ""
    writer.close()
    return head[9:12], body


def test_metrics_and_health():
    monitor = Monitor()
    for _ in range(2):
        monitor.count("moves_total", "Moves.", service='a"\\\x1b')
    monitor.gauge("seen_seconds", "When.", 1798211712.5)

    async def main():
        async with monitor.serve("127.0.0.1:0") as port:
            assert await ask(port, b"GET /healthz HTTP/1.1\r\n\r\n") == ("503", "starting\n")
            monitor.set_health(None)
            idle = [await asyncio.open_connection("127.0.0.1", port) for _ in range(50)]
            assert await ask(port, b"GET /healthz HTTP/1.0\r\n\r\n") == ("200", "ok\n")
            assert await ask(port, b"GET /" + b"x" * 10_000) == ("", "")
            assert (await ask(port, b"GET / HTTP/1.1\r\n\r\n"))[0] == "404"
            assert (await ask(port, b"PUT /metrics HTTP/1.1\r\n\r\n"))[0] == "405"
            for _, writer in idle:
                writer.close()
            for address in (f"127.0.0.1:{port}", "9464", "127.0.0.1:70000"):
                with pytest.raises(CannotListen):
                    await monitor.serve(address).__aenter__()
            return await ask(port, b"GET /metrics?a HTTP/1.1\r\nHost: x\r\n\r\n")

    assert asyncio.run(main())[1].splitlines() == [
        "# HELP moves_total Moves.",
        "# TYPE moves_total counter",
        r'moves_total{service="a\"\\\\x1b"} 2.0',
        "# HELP seen_seconds When.",
        "# TYPE seen_seconds gauge",
        "seen_seconds 1.7982117125e+09",
    ]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_is_a_clean_end_and_time_limits_still_work(number):
    steps, before = [], signal.getsignal(number)

    async def work():
        try:
            signal.raise_signal(number)
            await asyncio.Event().wait()
        finally:
            with pytest.raises(TimeoutError):
                async with time_limit(0):
                    await asyncio.Event().wait()
            steps.append("cleaned up")

    assert asyncio.run(until_signalled(work())) is None
    assert (steps, signal.getsignal(number)) == (["cleaned up"], before)


def test_backoff_doubles_to_a_limit_and_starts_over(monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    backoff = Backoff(1, 4)
    for _ in range(4):
        asyncio.run(backoff.wait())
    backoff.reset()
    asyncio.run(backoff.wait())
    assert all(0.75 * most <= p <= most for p, most in zip(pauses, [1, 2, 4, 4, 1], strict=True))
