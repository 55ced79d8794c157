"""The record of a model."""

from trainshed.model.account import OWNER_KEY_ID, OWNER_NAME
from trainshed.model.data.locations import Location
from trainshed.model.inference.origin import Source
from trainshed.model.inference.servers import ModelContainer
from trainshed.model.jobs.spec import Options
from trainshed.model.resources import Kind, Ref, Resource, Submitter


class Model(Resource, frozen=True, kw_only=True):
    """A validated CreateModel request. It never changes."""

    name: str
    region: str
    role_arn: str = ""
    containers: tuple[ModelContainer, ...]
    packages: tuple[str, ...] = ()  # The names of the model packages that its containers come from.
    origin: tuple[Source, ...] = ()  # Where its files came from.
    direct: bool = False  # If true, a request picks one container. If false, it passes through all in order.
    network_isolation: bool = False
    options: Options = Options()
    notices: tuple[str, ...] = ()  # Fields that the user set and that mean nothing here.
    submitted_by: str = OWNER_NAME
    key_id: str = OWNER_KEY_ID  # Identifies the access key that created the model.

    @property
    def ref(self) -> Ref:
        return Ref(Kind.MODEL, self.name)

    @property
    def arn(self) -> str:
        return self.ref.arn(self.region)

    @property
    def submitter(self) -> Submitter:
        return Submitter(self.submitted_by, self.key_id)

    @property
    def locations(self) -> list[Location]:
        """The objects and prefixes that hold its data and its code."""
        return [location for container in self.containers for location in container.locations]
