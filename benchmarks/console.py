"""How quickly the console's views answer with 10,000 jobs, and for a log of a million lines."""

import urllib.request

from common import report, temporary_shed, timed

from support.history import add_old_jobs

LOG = """
for start in range(0, 1_000_000, 1000):
    print("\\n".join(f"step={n} loss={1 / (n + 1):.8f} and some more words" for n in range(start, start + 1000)))
"""


def main():
    with temporary_shed() as shed:
        add_old_jobs(shed, 10_000)
        job = shed.run(LOG)
        api = f"{shed.endpoint}/_trainshed/console/api"
        browser = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        ticket = shed.connection.call_api("POST", "/_trainshed/console-link")["ticket"]
        browser.open(urllib.request.Request(f"{api}/session", ticket.encode(), {"Origin": shed.endpoint}))
        for label, path in {
            "A page of 10,000 jobs": "jobs?view=overview",
            "A search of their names": "jobs?view=overview&q=777",
            "The end of a million lines": f"jobs/{job}/log-rows",
            "Their middle": f"jobs/{job}/log-rows?first=500000",
            "The stretch before that": f"jobs/{job}/log-rows?first=499000&last=499999&keep=last",
            "A search for the last line": f"jobs/{job}/log-search?q=step%3D999999",
            "Their curves": f"jobs/{job}/curves?points=1200",
        }.items():
            report(label, timed(lambda path=path: browser.open(f"{api}/{path}").read(), 5))


if __name__ == "__main__":
    main()
