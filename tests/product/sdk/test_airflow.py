"""Apache Airflow's SageMaker operators, with only loopback in reach."""

import pytest

from support.sdk.launchers import LAUNCHERS, Launcher


class AirflowLauncher(Launcher):
    def prepare(self, offline):
        offline.map_image("*scikit-learn*", "sdk-v2")
        offline.variables |= {
            "AIRFLOW_HOME": str(offline.folder / "airflow"),
            "AIRFLOW__CORE__DAGS_FOLDER": str(LAUNCHERS / "airflow_dag.py"),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        }


@pytest.mark.parametrize(
    "check", AirflowLauncher("airflow_operators.py", "airflow").checks(marks=[pytest.mark.full])
)
def test_airflow(run_check, check):
    run_check(check)
