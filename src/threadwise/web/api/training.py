"""Retraining and rolling back the default ranker while the server runs."""

from http import HTTPStatus
from typing import Any

from fastapi import APIRouter

from threadwise.web.dependencies import WRITE_ACCESS, ForumDependency, JobManagerDependency
from threadwise.web.jobs import Job

router = APIRouter(prefix="/training", tags=["training"])


@router.post("", name="retrain", status_code=HTTPStatus.ACCEPTED, dependencies=WRITE_ACCESS)
def start_training(job_manager: JobManagerDependency) -> Job:
    """Retrain in the background. The new model is saved only if its validation MRR is no lower."""
    return job_manager.start_job("train")


@router.get("", name="training_status")
def get_training_job(job_manager: JobManagerDependency) -> Job:
    """Return the state of the latest training job."""
    return job_manager.get_job("train")


@router.post("/rollback", name="roll_back", dependencies=WRITE_ACCESS)
def roll_back_model(forum: ForumDependency) -> dict[str, Any]:
    """Make the previous model the current one, and return its manifest."""
    return forum.models.roll_back()
