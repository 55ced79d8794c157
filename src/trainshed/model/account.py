"""The one AWS account that every service stands in for, and the names that are fixed in it."""

ACCOUNT = "123456789012"
OWNER_NAME = "owner"  # The name of the key that the home itself holds.
OWNER_KEY_ID = "owner"  # Any other key's id is its access key id, since its name can be given out again.
JOB_NAME_LIMIT = 63  # In characters.


def default_bucket(region: str) -> str:
    """Return the bucket that the SDK uses when a script names none."""
    return f"sagemaker-{region}-{ACCOUNT}"
