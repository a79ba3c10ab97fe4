"""Airflow's DAGs, one for each word of $WORK, such as `wide64` or `chain20`."""

import os
import subprocess

from airflow.sdk import DAG, BaseOperator, chain, get_parsing_context


class Job(BaseOperator):
    """BashOperator, less its templates and its temporary folder."""

    def execute(self, context: object) -> None:
        subprocess.run(["/bin/sh", "-c", "true"], close_fds=False, check=True)


# Each task reads this file anew, and needs only its own DAG.
needed = get_parsing_context().dag_id
for name in [needed] if needed else os.environ["WORK"].split():
    shape = name.rstrip("0123456789")
    with DAG(name, schedule=None):
        count = int(name.removeprefix(shape))
        jobs = [Job(task_id=f"j{number}", do_xcom_push=False) for number in range(count)]
        if shape == "chain":
            chain(*jobs)
