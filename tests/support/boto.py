"""Makes boto3 clients quickly, by reading each of botocore's models only once."""

import boto3
import botocore.loaders
import botocore.session

_LOADER = botocore.loaders.create_loader()


def boto_client(name, access_key_id, secret, **options):
    """Return a client of the service `name`, from a session of its own. `options` go to `Session.client`."""
    core = botocore.session.get_session()
    session = boto3.Session(access_key_id, secret, region_name="us-east-1", botocore_session=core)
    core.register_component("data_loader", _LOADER)
    return session.client(name, **options)
