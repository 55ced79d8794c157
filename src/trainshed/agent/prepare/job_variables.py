"""The environment variables that every command of a job starts from."""

from pathlib import Path
from urllib.parse import urlsplit

from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import ML_ROOT, HostPlan
from trainshed.shim.settings import ShimSettings, other_s3_variables

# In /opt/ml: the folder that lasts from one job of a warm pool to the next.
POOL_CACHE = "sagemaker/warmpoolcache"
CA_BUNDLE = "ca-bundle.pem"  # In /opt/ml, when the service's TLS certificate is from a private authority.
_MAX_VARIABLE_BYTES = 128 << 10
# A job that sets one of these chooses its own endpoint or account, so the shim must not redirect its SDKs.
_OWN_AWS_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_PROFILE")


def base_variables(plan: HostPlan, *, home: Path | str) -> dict[str, str]:
    """Return the variables of every command. Installers get them too, so none is secret or names the job."""
    return {
        "HOME": str(home),
        # Under any other name, the SDK's bootstrap runs `sudo chmod -R 777 /tmp`.
        "USER": "root",
        "LOGNAME": "root",
        "TRAINSHED_JOB": "1",
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PYTHONIOENCODING": "UTF-8",
        "TAR_OPTIONS": "--no-same-owner",  # The sandbox has one user, so tar could not restore others.
        **plan.passed_variables,
    }


def platform_variables(plan: HostPlan, base: str, *, with_shim: bool) -> dict[str, str]:
    """Return the variables that name the host and lead to the service. `base` is /opt/ml, or what stands in for it.

    `with_shim` adds the settings of our shim, which leads the SDKs in a job's Python to the
    service.
    """
    variables = {"HOSTNAME": plan.host, "AWS_EC2_METADATA_DISABLED": "true"}
    if plan.pool:
        variables["SAGEMAKER_MANAGED_WARMPOOL_CACHE_DIRECTORY"] = f"{base}/{POOL_CACHE}"
    if f"{ML_ROOT}/{CA_BUNDLE}" in plan.files and not plan.network_isolation:
        variables["AWS_CA_BUNDLE"] = f"{base}/{CA_BUNDLE}"
    return variables if plan.network_isolation else variables | _service_variables(plan, with_shim)


def check_sizes(variables: dict[str, str]) -> None:
    """Fail as AWS does if a variable is so long that Linux would start no program with it."""
    long = sorted(
        name for name, value in variables.items() if len(f"{name}={value}".encode()) >= _MAX_VARIABLE_BYTES
    )
    if long:
        raise AttemptFailed(
            f"The hyperparameters make {', '.join(long)} longer than Linux allows, 128 KiB.",
            "Pass long values in a file instead. On AWS, too, the script could not start.",
        )


def _service_variables(plan: HostPlan, with_shim: bool) -> dict[str, str]:
    """Return the variables that lead AWS's clients in the job to the service, with the job's own key."""
    access = plan.service
    # `no_proxy` lists the hosts that are reached without the user's proxy. The job's own are added to the user's.
    users_hosts = plan.passed_variables.get("no_proxy") or plan.passed_variables.get("NO_PROXY")
    direct_hosts = ["localhost", str(urlsplit(access.endpoint).hostname), *plan.hosts]
    direct_hosts += plan.network.addresses.values()
    if users_hosts:
        direct_hosts.insert(0, users_hosts)
    no_proxy = "*" if users_hosts == "*" else ",".join(direct_hosts)
    variables = {
        "AWS_ENDPOINT_URL": access.endpoint,
        "AWS_ACCESS_KEY_ID": access.access_key_id,
        "AWS_SECRET_ACCESS_KEY": access.secret,
        "no_proxy": no_proxy,
        "NO_PROXY": no_proxy,
    }
    # Other S3 clients than AWS's, such as s5cmd and TensorFlow, read the endpoint from variables of their own.
    variables |= other_s3_variables(plan.variables.get("AWS_ENDPOINT_URL") or access.endpoint)
    if not with_shim or any(name in plan.variables for name in _OWN_AWS_SETTINGS):
        return variables
    # The shim keeps an SDK inside the job from reaching AWS too.
    shim = ShimSettings(
        endpoint=access.endpoint,
        access_key_id=access.access_key_id,
        secret=access.secret,
        region=plan.region,
        start_command=None,
        options={},
        passed_patterns=[],
        pass_through=[],
        replaced={"AWS_ENDPOINT_URL": access.endpoint},
    )
    return variables | shim.to_variables()
