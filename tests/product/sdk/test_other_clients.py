"""Clients that are not boto3, under `trainshed run` and inside a job, with only loopback in reach."""

import textwrap
from pathlib import Path

import pytest

from support.components import python_of
from support.shed import BUCKET, TRAINSHED

ARROW = f"""
    import pickle
    from pyarrow import fs

    s3 = fs.S3FileSystem(anonymous=True)
    # Checked before the first call, so that a broken patch calls nobody.
    assert s3.__reduce__()[1][0]["endpoint_override"].startswith("127.0.0.1:")
    with s3.open_output_stream("{BUCKET}/arrow") as file:
        file.write(b"rows")
    assert pickle.loads(pickle.dumps(s3)).open_input_stream("{BUCKET}/arrow").read() == b"rows"
    assert isinstance(fs.FileSystem.from_uri("s3://{BUCKET}/arrow")[0], fs.S3FileSystem)
    own = fs.S3FileSystem(endpoint_override="127.0.0.1:9", anonymous=True)
    assert own.__reduce__()[1][0]["endpoint_override"] == "127.0.0.1:9"
    print("IT WORKS")
"""

OTHERS = f"""
    import asyncio, os
    import aiobotocore.session, obstore.store

    assert os.environ["S3_ENDPOINT_URL"] == os.environ["S3_ENDPOINT"] == os.environ["AWS_ENDPOINT_URL"]
    store = obstore.store.S3Store("{BUCKET}")
    store.put("other", b"rows")

    async def main():
        session = aiobotocore.session.get_session()
        session.set_credentials("CONNECTIONKEY", "secret")  # As an Airflow connection does.
        async with session.create_client("s3") as s3:
            assert (await s3.head_object(Bucket="{BUCKET}", Key="other"))["ContentLength"] == 4
        async with aiobotocore.session.get_session().create_client("s3", endpoint_url="http://127.0.0.1:9") as own:
            assert own.meta.endpoint_url == "http://127.0.0.1:9"

    asyncio.run(main())
    print("IT WORKS")
"""


@pytest.mark.parametrize(
    ("environment", "script"), [("sdk-v3", ARROW), ("sdk-others", OTHERS)], ids=["arrow", "others"]
)
def test_they_reach_the_service_from_a_launcher_and_from_a_job(offline, environment, script):
    Path("client.py").write_text(textwrap.dedent(script))
    both = '"$0" run "$1" client.py && "$0" train client.py --python "$1"'
    done = offline("sh", "-c", both, TRAINSHED, python_of(environment))
    assert done.stdout.count("IT WORKS\n") == 2, done.stdout
    assert done.stdout.endswith("Stray packets: 0\n")
