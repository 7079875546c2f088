"""A Swarm's nodes, services and tasks, as Docker's API and `docker inspect` give them.

Files go through `read_docker`. A live loop decodes the API's lists straight into `SwarmNode`,
`Service` and `Task`, and calls `read_swarm`. That is `read_nodes`, then `read_service` and
`with_tasks` for each service; `read_service`'s result holds until the service's version changes.
"""

from roost.formats.docker_json.cluster import read_swarm as read_swarm
from roost.formats.docker_json.files import (
    is_docker_json as is_docker_json,
    read_docker as read_docker,
)
from roost.formats.docker_json.nodes import read_nodes as read_nodes
from roost.formats.docker_json.schema import (
    Service as Service,
    SwarmNode as SwarmNode,
    Task as Task,
)
from roost.formats.docker_json.services import read_service as read_service
from roost.formats.docker_json.tasks import with_tasks as with_tasks
